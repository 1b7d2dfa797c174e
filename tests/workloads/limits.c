/* Jobs that are run against a limit, or watched while they run. */
#include "workload.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void wait_to_be_killed(void)
{
    for (;;)
        pause();
}

static struct truth steady(char **arguments)
{
    size_t bytes = mib(number(*arguments));
    char *memory = hold(bytes);
    if (arguments[1]) {
        if (forked()) {
            execvp(arguments[1], arguments + 1);
            fail("exec", __FILE__, __LINE__);
        }
        reap();
    }
    plateau();
    release(memory, bytes);
    return (struct truth){.peak_bytes = bytes, .processes = 1};
}

static struct truth paused(char **arguments)
{
    size_t bytes = mib(number(*arguments));
    char *memory = hold(bytes);
    checkpoint("holding");
    release(memory, bytes);
    return (struct truth){.peak_bytes = bytes, .processes = 1};
}

static struct truth burner(char **arguments)
{
    burn(number(*arguments));
    return (struct truth){.processes = 1};
}

/* The truth comes first, because whoever runs this ends it with a signal. */
static struct truth burn_and_stay(char **arguments)
{
    struct gate burnt = new_gate();
    if (forked()) {
        hold(mib(100));
        burn(number(*arguments));
        enter_cpu(false);
        close_ledger();
        post(burnt, 1);
    } else {
        await(burnt, 1);
        print_truth((struct truth){.peak_bytes = mib(100), .processes = 2});
    }
    wait_to_be_killed();
    return (struct truth){0};
}

static struct truth draining_pool(char **arguments)
{
    unsigned workers = 200 / scale;
    struct crew crew = new_crew();
    char *memory = hold(mib(1000));
    (void)arguments;
    for (unsigned i = 0; i < workers; i++)
        if (forked())
            stand_by(crew);
    await(crew.ready, workers);
    for (unsigned i = 0; i < workers; i++) {
        post(crew.dismissed, 1);
        reap();
    }
    release(memory, mib(1000));
    return (struct truth){.peak_bytes = mib(1000), .processes = workers + 1};
}

static struct truth paused_pool(char **arguments)
{
    enum { WORKERS = 20 };
    struct crew crew = new_crew();
    char *memory = hold(mib(100));
    (void)arguments;
    for (int i = 0; i < WORKERS; i++)
        if (forked())
            stand_by(crew);
    await(crew.ready, WORKERS);
    checkpoint("holding");
    post(crew.dismissed, WORKERS);
    for (int i = 0; i < WORKERS; i++)
        reap();
    release(memory, mib(100));
    return (struct truth){.peak_bytes = mib(100), .processes = WORKERS + 1};
}

/* Not scaled: 10 is already near the least that a test can tell from nothing. */
static struct truth killed_one_by_one(char **arguments)
{
    pid_t children[4];
    struct gate ready = new_gate();
    (void)arguments;
    for (int i = 0; i < 4; i++) {
        children[i] = fork();
        CHECK(children[i] >= 0);
        if (children[i] == 0) {
            hold(10 * MIB);
            burn(0.25);
            enter_cpu(true);
            post(ready, 1);
            wait_to_be_killed();
        }
    }
    await(ready, 4);
    checkpoint("all-alive");
    for (int i = 0; i < 4; i++) {
        CHECK(kill(children[i], SIGKILL) == 0 && waitpid(children[i], NULL, 0) == children[i]);
        checkpoint("killed-one");
    }
    return (struct truth){.peak_bytes = 40 * MIB, .processes = 5};
}

static struct truth grow(char **arguments)
{
    size_t bytes = mib(*arguments ? number(*arguments) : 6000);
    release(hold(bytes), bytes);
    return (struct truth){.peak_bytes = bytes, .processes = 1};
}

static struct truth doubling(char **arguments)
{
    (void)arguments;
    char *old = hold(mib(1600));
    plateau();
    char *doubled = hold(2 * mib(1600));
    release(old, mib(1600));
    release(doubled, 2 * mib(1600));
    return (struct truth){.peak_bytes = 3 * mib(1600), .processes = 1};
}

/* The peak is the limit that the kernel enforces, which this job does not know. */
static struct truth greedy_worker(char **arguments)
{
    struct crew crew = new_crew();
    int status;
    (void)arguments;
    for (int i = 0; i < 3; i++)
        if (forked()) {
            hold(mib(20));
            stand_by(crew);
        }
    await(crew.ready, 3);
    if (forked()) {
        CHECK(prctl(PR_SET_NAME, "greedy") == 0);
        hold(mib(6000));
        leave();
    }
    CHECK(wait(&status) > 0 && WIFSIGNALED(status));
    post(crew.dismissed, 3);
    for (int i = 0; i < 3; i++)
        reap();
    return (struct truth){.processes = 5};
}

static struct truth reader(char **arguments)
{
    checkpoint("waiting");
    int fd = open(*arguments, O_RDONLY);
    CHECK(fd >= 0);
    size_t bytes = (size_t)lseek(fd, 0, SEEK_END);
    char *memory = mmap(NULL, bytes, PROT_READ, MAP_SHARED, fd, 0);
    CHECK(memory != MAP_FAILED);
    read_pages(memory, bytes);
    plateau();
    release(memory, bytes);
    return (struct truth){.processes = 1};
}

/* Not scaled: it must be too large for its page tables to be read as a matter of routine. */
static struct truth recycler(char **arguments)
{
    char *scratch = hold(400 * MIB);
    (void)arguments;
    for (size_t held = 0; ; held += 400 * MIB) {
        CHECK(madvise(scratch, 400 * MIB, MADV_FREE) == 0);
        if (held == 0)
            plateau();
        if (held < 3000 * MIB)
            hold(400 * MIB);
        touch(scratch, 400 * MIB);
    }
    return (struct truth){0};
}

const struct workload limit_workloads[] = {
    {"reader", reader, "FILE pauses, then maps FILE for reading and reads it"},
    {"recycler", recycler, "grows to 3200, and for ever gives 400 back and uses it again"},
    {"hold", steady, "SIZE [COMMAND...] holds SIZE, and meanwhile runs COMMAND"},
    {"pause", paused, "SIZE holds SIZE and pauses"},
    {"burn", burner, "SECONDS burns that much CPU"},
    {"burn-and-stay", burn_and_stay, "SECONDS a child holds 100, burns CPU and waits to be killed"},
    {"draining-pool", draining_pool, "pool, with the workers exiting one by one"},
    {"paused-pool", paused_pool, "holds 100, forks 20 idle workers and pauses"},
    {"killed-one-by-one", killed_one_by_one, "4 children hold 10 each; pauses before and after killing each"},
    {"grow", grow, "[SIZE] grows at full speed to 6000"},
    {"doubling", doubling, "holds 1600, then moves it to a buffer twice as large"},
    {"greedy-worker", greedy_worker, "one worker of 4, 'greedy', grows until it is killed; the parent exits 0"},
    {0},
};
