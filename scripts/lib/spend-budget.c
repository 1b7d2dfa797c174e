/* usage: spend-budget LOCKFILE COMMAND...
 * As a step's only task: spends the sampler's CPU budget, and then becomes COMMAND. Steps that name
 * one LOCKFILE spend side by side, and run their commands in turn.
 *
 * Processes that share an address space are read in every sample, and take next to no memory. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* BUDGET_BURST_NS and BUDGET_SHARE in crates/accounting/src/pace.rs. */
#define BURST_SECONDS 3.0
#define SHARE 0.01
#define PATIENCE_SECONDS 600
#define CROWD 4000
#define STACK_BYTES 4096
#define STIRRED_BYTES (2 << 20)

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* The CPU time of steptally's threads in slurmstepd, which is our parent. */
static double spent_seconds(void)
{
    char path[96], name[32];
    double seconds = 0, ns;
    glob_t threads;
    snprintf(path, sizeof path, "/proc/%d/task/*", getppid());
    if (glob(path, 0, NULL, &threads) != 0)
        errx(1, "cannot list %s", path);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        snprintf(path, sizeof path, "%s/comm", threads.gl_pathv[i]);
        FILE *comm = fopen(path, "r");
        snprintf(path, sizeof path, "%s/schedstat", threads.gl_pathv[i]);
        FILE *times = fopen(path, "r");
        if (comm && times && fgets(name, sizeof name, comm) && fscanf(times, "%lf", &ns) == 1 &&
            (strcmp(name, "tally-sample\n") == 0 || strcmp(name, "tally-inspect\n") == 0))
            seconds += ns / 1e9;
        if (comm)
            fclose(comm);
        if (times)
            fclose(times);
    }
    globfree(&threads);
    return seconds;
}

static char *map(size_t bytes)
{
    // cppcheck-suppress invalidFunctionArg ; an anonymous mapping has no descriptor
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        err(1, "mmap");
    return memory;
}

static int idle(void *unused)
{
    (void)unused;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pause();
}

/* Memory that moves keeps the sampler from making do with quick checks. */
static void stir(void)
{
    char *memory = map(STIRRED_BYTES);
    memset(memory, 1, STIRRED_BYTES);
    munmap(memory, STIRRED_BYTES);
    usleep(100000);
}

int main(int count, char **words)
{
    static pid_t crowd[CROWD];
    double started = now();
    int lock = count > 2 ? open(words[1], O_RDWR | O_CREAT, 0600) : -1;
    if (lock < 0)
        errx(2, "usage: spend-budget LOCKFILE COMMAND...");
    char *stacks = map((size_t)CROWD * STACK_BYTES);
    for (int i = 0; i < CROWD; i++)
        if ((crowd[i] = clone(idle, stacks + (i + 1) * STACK_BYTES, CLONE_VM | SIGCHLD, NULL)) < 0)
            err(1, "clone");
    while (spent_seconds() < BURST_SECONDS * 0.95 + SHARE * (now() - started)) {
        if (now() > started + PATIENCE_SECONDS)
            errx(1, "the sampler has spent only %.1f s", spent_seconds());
        stir();
    }
    while (flock(lock, LOCK_EX | LOCK_NB) != 0)
        stir();
    for (int i = 0; i < CROWD; i++)
        kill(crowd[i], SIGKILL);
    while (wait(NULL) > 0)
        continue;
    /* Until it has seen them go, the sampler rests for as long as a sample of them takes to pay for. */
    for (double before = spent_seconds(); spent_seconds() < before + 0.001 && now() < started + 2 * PATIENCE_SECONDS;)
        stir();
    fprintf(stderr, "spend-budget: %.2f s spent in %.0f s\n", spent_seconds(), now() - started);
    execvp(words[2], words + 2);
    err(127, "%s", words[2]);
}
