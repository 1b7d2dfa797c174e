/* Jobs of a size that nobody planned for, and jobs with a process that a dead file server holds. */
#include "workload.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

/* What the kernel says is a process's share of anonymous memory, once all sharers are at rest. */
static size_t proportional_bytes(pid_t pid)
{
    char text[128];
    size_t kib = 0;
    snprintf(text, sizeof text, "/proc/%d/smaps_rollup", pid);
    FILE *rollup = fopen(text, "r");
    CHECK(rollup != NULL);
    while (fgets(text, sizeof text, rollup) && sscanf(text, "Pss_Anon: %zu", &kib) != 1) {
    }
    fclose(rollup);
    return kib * 1024;
}

/* Here and in many_names the children are too many for the ledger; cpu_with_exits_seconds has them. */
static struct truth crowd(char **arguments)
{
    unsigned count = (unsigned)number(*arguments);
    struct crew crew = new_crew();
    pid_t *pids = (pid_t *)map(count * sizeof *pids, MAP_PRIVATE, -1);
    CHECK(madvise(pids, count * sizeof *pids, MADV_DONTFORK) == 0);
    for (unsigned i = 0; i < count; i++) {
        pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid == 0) {
            post(crew.ready, 1);
            await(crew.dismissed, 1);
            _exit(0);
        }
        pids[i] = pid;
        await(crew.ready, 1);
    }
    size_t bytes = proportional_bytes(getpid());
    for (unsigned i = 0; i < count; i++)
        bytes += proportional_bytes(pids[i]);
    checkpoint("crowded");
    post(crew.dismissed, count);
    for (unsigned i = 0; i < count; i++)
        reap();
    /* Each child touches a page or two more as it exits. */
    return (struct truth){.peak_bytes = bytes, .processes = 1 + count / 32};
}

/* Children that wake three times a second to touch a little memory. After a pause it holds 200. */
static struct truth restless(char **arguments)
{
    unsigned count = (unsigned)number(*arguments);
    struct crew crew = new_crew();
    for (unsigned i = 0; i < count; i++) {
        if (!forked())
            continue;
        struct pollfd dismissal = {.fd = crew.dismissed.read_fd, .events = POLLIN};
        while (poll(&dismissal, 1, 300 + (int)i % 64) == 0)
            release(hold(16 * PAGE), 16 * PAGE);
        leave();
    }
    checkpoint("restless");
    hold(mib(200));
    checkpoint("grown");
    post(crew.dismissed, 1);
    for (unsigned i = 0; i < count; i++)
        reap();
    return (struct truth){.peak_bytes = mib(200), .processes = 1 + count};
}

static void *stay_as_thread(void *crew)
{
    post(((struct crew *)crew)->ready, 1);
    await(((struct crew *)crew)->dismissed, 1);
    return NULL;
}

static struct truth threads(char **arguments)
{
    unsigned count = (unsigned)number(*arguments);
    struct crew crew = new_crew();
    pthread_t *all = (pthread_t *)hold(count * sizeof *all);
    pthread_attr_t small;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 64 * 1024) == 0);
    for (unsigned i = 0; i < count; i++)
        CHECK(pthread_create(&all[i], &small, stay_as_thread, &crew) == 0);
    await(crew.ready, count);
    size_t bytes = proportional_bytes(getpid());
    plateau();
    post(crew.dismissed, count);
    for (unsigned i = 0; i < count; i++)
        CHECK(pthread_join(all[i], NULL) == 0);
    return (struct truth){.peak_bytes = bytes, .processes = 1};
}

/* Children stay a while, so that samples see their names. */
static struct truth many_names(char **arguments)
{
    enum { AT_ONCE = 500 };
    unsigned count = (unsigned)number(*arguments);
    struct gate dismissed = new_gate();
    for (unsigned i = 0; i < count + AT_ONCE; i++) {
        char name[16];
        snprintf(name, sizeof name, "n%u", i);
        CHECK(prctl(PR_SET_NAME, name) == 0);
        if (i < count && forked()) {
            await(dismissed, 1);
            _exit(0);
        }
        if (i >= AT_ONCE) {
            post(dismissed, 1);
            reap();
        }
    }
    hold(mib(100));
    plateau();
    return (struct truth){.peak_bytes = mib(100), .processes = 1};
}

/*
 * A child that the step's end does not wait for dirties a page of `path`. After a pause it unmaps
 * the page by `unmap`, which waits for the file's server with one of the process's locks held.
 */
static void stray(const char *path, void (*unmap)(char *page))
{
    struct crew crew = new_crew();
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        int fd = open(path, O_RDWR);
        CHECK(fd >= 0 && setsid() > 0);
        char *page = map(PAGE, MAP_SHARED, fd);
        for (fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            close(fd);
        close_ledger();
        touch(page, PAGE);
        post(crew.ready, 1);
        await(crew.dismissed, 1);
        unmap(page);
        _exit(0);
    }
    await(crew.ready, 1);
    CHECK(dprintf(STDOUT_FILENO, "stray %d\n", pid) > 0);
    checkpoint("opened");
    post(crew.dismissed, 1);
    checkpoint("stuck");
}

static void by_exec(char *page)
{
    (void)page;
    execlp("true", "true", NULL);
}

static void by_mapping_over(char *page)
{
    /* cppcheck-suppress invalidFunctionArg ; -1 is right for anonymous memory. */
    char *replaced = mmap(page, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    release(replaced, PAGE);
}

static struct truth stuck(char **arguments)
{
    CHECK(arguments[0] && arguments[1]);
    char *shared_with_child = hold(mib(100));
    stray(arguments[1], strcmp(arguments[0], "exec") == 0 ? by_exec : by_mapping_over);
    /* Only page tables can tell what this adds. */
    touch(shared_with_child, mib(100));
    checkpoint("copied");
    hold(mib(6000));
    return (struct truth){0};
}

const struct workload extreme_workloads[] = {
    {"crowd", crowd, "COUNT idle children at once; pauses"},
    {"restless", restless, "COUNT children keep waking; pauses, holds 200, pauses"},
    {"threads", threads, "COUNT idle threads at once"},
    {"many-names", many_names, "COUNT children, each with a name of its own, 500 at a time; then holds 100"},
    {"stuck", stuck, "exec|mmap FILE a child waits there for FILE's server; pauses three times, then grows"},
    {0},
};
