/* Private memory: shared by fork, copied on write, held briefly, given back, huge or swapped. */
#include "workload.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2 * MIB)

static struct truth pool(char **arguments)
{
    unsigned workers = *arguments ? (unsigned)number(*arguments) : 200 / scale;
    struct crew crew = new_crew();
    char *memory = hold(mib(1000));
    for (unsigned i = 0; i < workers; i++)
        if (forked())
            stand_by(crew);
    hold_then_dismiss(crew, workers);
    release(memory, mib(1000));
    return (struct truth){.peak_bytes = mib(1000), .processes = workers + 1};
}

static struct truth two_level_pool(char **arguments)
{
    enum { MANAGERS = 3, WORKERS = 5 };
    struct crew crew = new_crew();
    struct gate managers_ready = new_gate();
    (void)arguments;
    hold(mib(200));
    for (int manager = 0; manager < MANAGERS; manager++) {
        if (!forked())
            continue;
        hold(mib(100));
        for (int worker = 0; worker < WORKERS; worker++)
            if (forked()) {
                hold(mib(10));
                stand_by(crew);
            }
        post(managers_ready, 1);
        for (int worker = 0; worker < WORKERS; worker++)
            reap();
        leave();
    }
    await(managers_ready, MANAGERS);
    await(crew.ready, MANAGERS * WORKERS);
    plateau();
    post(crew.dismissed, MANAGERS * WORKERS);
    for (int manager = 0; manager < MANAGERS; manager++)
        reap();
    return (struct truth){.peak_bytes = mib(200) + MANAGERS * (mib(100) + WORKERS * mib(10)),
                          .processes = 1 + MANAGERS * (1 + WORKERS)};
}

static struct truth cow(char **arguments)
{
    struct crew crew = new_crew();
    char *memory = hold(mib(200));
    (void)arguments;
    for (int i = 0; i < 4; i++)
        if (forked()) {
            touch(memory, mib(200));
            stand_by(crew);
        }
    hold_then_dismiss(crew, 4);
    return (struct truth){.peak_bytes = 5 * mib(200), .processes = 5};
}

/* The copies call for a look at the page tables, which then finds the large mapping half gone. */
static struct truth shedding_forks(char **arguments)
{
    char *inherited = hold(mib(1000)), *copied = hold(mib(100));
    (void)arguments;
    for (int i = 0; i < 12; i++) {
        if (forked()) {
            touch(copied, mib(100));
            /* So that the peak is one that a sample can see. */
            if (i == 11)
                plateau();
            release(inherited, mib(1000));
            leave();
        }
        reap();
    }
    return (struct truth){.peak_bytes = mib(1000) + 2 * mib(100), .processes = 2};
}

/* Holds 400 before and after a spike, which lasts only as long as it takes to touch its pages. */
static struct truth around_spike(void (*make_spike)(size_t bytes))
{
    size_t spike_bytes = mib(400) / HUGE_PAGE * HUGE_PAGE;
    char *base = hold(mib(400));
    plateau();
    make_spike(spike_bytes);
    rest(plateau_seconds / 4);
    release(base, mib(400));
    return (struct truth){.peak_bytes = mib(400) + spike_bytes, .processes = 2};
}

static void spike_here(size_t bytes)
{
    release(hold(bytes), bytes);
}

static void spike_on_huge_pages(size_t bytes)
{
    char *memory = map(bytes + HUGE_PAGE, MAP_PRIVATE, -1);
    char *aligned = memory + (HUGE_PAGE - (uintptr_t)memory % HUGE_PAGE);
    CHECK(madvise(aligned, bytes, MADV_HUGEPAGE) == 0);
    touch(aligned, bytes);
    release(memory, bytes + HUGE_PAGE);
}

static void spike_in_fork(size_t bytes)
{
    if (forked()) {
        spike_here(bytes);
        leave();
    }
    reap();
}

static void spike_in_program(size_t bytes)
{
    if (forked())
        exec_self("continue-spike", bytes);
    reap();
}

void continue_spike(char **arguments)
{
    spike_here((size_t)number(*arguments));
    leave();
}

static struct truth spike(char **arguments)
{
    (void)arguments;
    return around_spike(spike_here);
}

static struct truth spike_thp(char **arguments)
{
    (void)arguments;
    return around_spike(spike_on_huge_pages);
}

static struct truth spike_fork(char **arguments)
{
    (void)arguments;
    return around_spike(spike_in_fork);
}

static struct truth spike_exec(char **arguments)
{
    (void)arguments;
    return around_spike(spike_in_program);
}

static int pause_then_exec(void *unused)
{
    (void)unused;
    plateau();
    exec_self("continue-exit", 0);
}

static struct truth shared_address_space(char **arguments)
{
    static _Alignas(16) char stack[64 * 1024];
    char *memory = hold(mib(600));
    (void)arguments;
    CHECK(clone(pause_then_exec, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL) > 0);
    reap();
    release(memory, mib(600));
    return (struct truth){.peak_bytes = mib(600), .processes = 2};
}

static struct truth turn(char **arguments)
{
    CHECK(*arguments != NULL);
    int lock = open(*arguments, O_RDWR | O_CREAT, 0600);
    CHECK(lock >= 0 && flock(lock, LOCK_EX) == 0);
    char *memory = hold(mib(200));
    plateau();
    release(memory, mib(200));
    close(lock);
    return (struct truth){.peak_bytes = mib(200), .processes = 1};
}

static struct truth lazily_freed(char **arguments)
{
    (void)arguments;
    CHECK(madvise(hold(mib(300)), mib(300), MADV_FREE) == 0);
    hold(mib(400));
    plateau();
    return (struct truth){.peak_bytes = mib(400), .processes = 1};
}

static struct truth hugetlb(char **arguments)
{
    size_t bytes = mib(400) / HUGE_PAGE * HUGE_PAGE;
    (void)arguments;
    hold(mib(100));
    touch(map(bytes, MAP_PRIVATE | MAP_HUGETLB, -1), bytes);
    plateau();
    return (struct truth){.peak_bytes = mib(100) + bytes, .processes = 1};
}

static size_t own_swapped_bytes(void)
{
    char line[256];
    size_t kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status != NULL);
    while (fgets(line, sizeof line, status) && sscanf(line, "VmSwap: %zu", &kib) != 1) {
    }
    fclose(status);
    return kib * 1024;
}

static struct truth swapped(char **arguments)
{
    (void)arguments;
    char *memory = hold(mib(300));
    CHECK(madvise(memory, mib(300), MADV_PAGEOUT) == 0);
    CHECK(own_swapped_bytes() > mib(150));
    hold(mib(300));
    plateau();
    /* Freeing swap is dear, and at exit the ledger would miss it. */
    release(memory, mib(300));
    return (struct truth){.peak_bytes = 2 * mib(300), .processes = 1};
}

static struct truth revisit(char **arguments)
{
    size_t bytes = mib(number(arguments[0]));
    volatile char *memory = hold(bytes);
    for (int pass = (int)number(arguments[1]); pass > 0; pass--)
        for (size_t at = 0; at < bytes; at += 4096)
            memory[at] = (char)pass;
    plateau();
    return (struct truth){.peak_bytes = bytes, .processes = 1};
}

const struct workload private_workloads[] = {
    {"revisit", revisit, "SIZE PASSES holds SIZE, and writes to each page so many times"},
    {"pool", pool, "[WORKERS] holds 1000 and forks 200 idle workers"},
    {"two-level-pool", two_level_pool, "holds 200; 3 forks add 100 each; 5 forks of each add 10"},
    {"cow", cow, "holds 200; 4 forks each overwrite all of it"},
    {"shedding-forks", shedding_forks, "holds 1100; 12 forks in turn each overwrite 100 and unmap the rest"},
    {"spike", spike, "holds 400, and for an instant 400 more"},
    {"spike-thp", spike_thp, "the same spike on transparent huge pages"},
    {"spike-fork", spike_fork, "the same spike in a short-lived fork"},
    {"spike-exec", spike_exec, "the same spike in a short-lived program"},
    {"vfork", shared_address_space, "holds 600; a child in the same address space pauses before exec"},
    {"turn", turn, "LOCKFILE holds 200 while it has the lock; run several at once"},
    {"madv-free", lazily_freed, "gives 300 back with MADV_FREE, then holds 400"},
    {"hugetlb", hugetlb, "holds 100, and 400 of reserved huge pages"},
    {"swap", swapped, "pushes 300 out to swap, then holds 300 more"},
    {0},
};
