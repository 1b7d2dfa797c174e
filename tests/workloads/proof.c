/* Jobs whose counters mislead, so that only a count of their pages is right about them. */
#include "workload.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static struct truth lazy_fork(char **arguments)
{
    (void)arguments;
    enum { FORKS = 4 };
    struct crew crew = new_crew();
    char *old = hold(mib(200));
    CHECK(madvise(old, mib(200), MADV_FREE) == 0);
    hold(mib(200));
    for (int i = 0; i < FORKS; i++)
        if (forked())
            stand_by(crew);
    plateau();
    CHECK(madvise(old, mib(200), MADV_DONTNEED) == 0);
    hold_then_dismiss(crew, FORKS);
    return (struct truth){.peak_bytes = mib(200), .processes = FORKS + 1};
}

/* The kernel counts only the first MADV_FREE of a page. */
static struct truth lazy_twice(char **arguments)
{
    (void)arguments;
    char *old = hold(mib(150));
    CHECK(madvise(old, mib(150), MADV_FREE) == 0);
    touch(old, mib(150));
    /* A new peak gets the page tables read, which shows that nothing is given back. */
    hold(mib(50));
    plateau();
    CHECK(madvise(old, mib(150), MADV_FREE) == 0);
    hold(mib(150));
    plateau();
    return (struct truth){.peak_bytes = mib(200), .processes = 1};
}

/* No counter moves when the pages come back into use, and a cgroup goes on listing them as droppable. */
static struct truth lazy_reuse(char **arguments)
{
    (void)arguments;
    char *blocks[4];
    for (int i = 0; i < 4; i++) {
        blocks[i] = hold(mib(100));
        CHECK(madvise(blocks[i], mib(100), MADV_FREE) == 0);
    }
    for (int i = 0; i < 4; i++)
        touch(blocks[i], mib(100));
    plateau();
    return (struct truth){.peak_bytes = mib(400), .processes = 1};
}

static struct truth hidden_daemon(char **arguments)
{
    (void)arguments;
    struct crew crew = new_crew();
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
    hold(mib(200));
    plateau();
    if (forked()) {
        if (forked()) {
            post(crew.ready, 1);
            await(crew.dismissed, 1);
            leave_unwaited();
        }
        leave();
    }
    reap();
    await(crew.ready, 1);
    plateau();
    post(crew.dismissed, 1);
    return (struct truth){.peak_bytes = mib(200), .processes = 2};
}

/* Each worker takes more faults during a count than it holds pages. */
static struct truth churning_pool(char **arguments)
{
    (void)arguments;
    enum { WORKERS = 8 };
    char *memory = hold(mib(50));
    for (int i = 0; i < WORKERS; i++) {
        if (!forked())
            continue;
        touch(memory, mib(50));
        for (;;)
            release(hold(MIB), MIB);
    }
    for (;;)
        pause();
    __builtin_unreachable();
}

const struct workload proof_workloads[] = {
    {"lazy-fork", lazy_fork, "gives 200 back, holds 200, forks 4, and unmaps what it gave back"},
    {"lazy-twice", lazy_twice, "of 200, gives 150 back for the second time, and takes 150 anew"},
    {"lazy-reuse", lazy_reuse, "gives back 4 blocks of 100 one by one, and then uses them all again"},
    {"hidden-daemon", hidden_daemon, "non-dumpable, shares 200 with a grandchild whose parent has gone"},
    {"churning-pool", churning_pool, "8 forks copy 50 each, and map and unmap memory until killed"},
    {0},
};
