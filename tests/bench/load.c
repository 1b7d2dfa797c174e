/* usage: load KIND COUNT
 * The benchmark's jobs. Those that stay print "filled" once they have their memory and "ready" once
 * they have their processes, and end when their input does.
 * Those that time themselves print "figure NAME VALUE" lines. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

static double seconds_on(clockid_t clock)
{
    struct timespec time;
    CHECK(clock_gettime(clock, &time) == 0);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double now(void) { return seconds_on(CLOCK_MONOTONIC); }

static void figure(const char *name, double value)
{
    printf("figure %s %.9f\n", name, value);
    fflush(stdout);
}

static void *touched(size_t bytes)
{
    /* cppcheck-suppress invalidFunctionArg ; -1 is right for anonymous memory. */
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    for (size_t at = 0; at < bytes; at += 4096)
        memory[at] = 1;
    return memory;
}

static void say(const char *line)
{
    puts(line);
    fflush(stdout);
}

static void stay(void)
{
    say("ready");
    while (getchar() != EOF)
        ;
}

/* Children that sleep, or wake three times a second to map, touch and unmap 64 KiB. */
static void populate(long count, int are_busy, pid_t *pids)
{
    for (long child = 0; child < count; child++) {
        pid_t pid = fork();
        CHECK(pid >= 0);
        if (pids)
            pids[child] = pid;
        if (pid > 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (usleep(child * 333333 / count); are_busy; usleep(333333))
            munmap(touched(MIB / 16), MIB / 16);
        for (;;)
            pause();
    }
}

static void fork_many(long count)
{
    for (long child = 0; child < count; child++) {
        pid_t pid = fork();
        if (pid == 0)
            _exit(0);
        CHECK(pid > 0 && waitpid(pid, NULL, 0) == pid);
    }
}

static void *nothing(void *unused) { return unused; }

static void *keep_adding(void *number)
{
    for (;;)
        ++*(volatile unsigned *)number;
    return NULL;
}

static void start_threads(long count)
{
    for (pthread_t thread; count > 0; count--)
        CHECK(pthread_create(&thread, NULL, nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void fault_mib(long count)
{
    for (; count > 0; count--)
        munmap(touched(MIB), MIB);
}

static void ping_pong(long count)
{
    int ping[2], pong[2];
    char byte = 0;
    CHECK(pipe(ping) == 0 && pipe(pong) == 0);
    if (fork() == 0) {
        for (; count > 0; count--)
            CHECK(read(ping[0], &byte, 1) == 1 && write(pong[1], &byte, 1) == 1);
        _exit(0);
    }
    for (; count > 0; count--)
        CHECK(write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1);
    wait(NULL);
}

/* On one CPU, as wake-ups across CPUs vary far more than anything that a meter adds. */
static void time_own_work(void (*work)(long count), long count)
{
    cpu_set_t own;
    struct rusage children;
    CPU_ZERO(&own);
    CPU_SET(sched_getcpu(), &own);
    CHECK(sched_setaffinity(0, sizeof own, &own) == 0);
    double start = now(), cpu_start = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    work(count);
    double cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu_start;
    CHECK(getrusage(RUSAGE_CHILDREN, &children) == 0);
    cpu += children.ru_utime.tv_sec + children.ru_stime.tv_sec;
    cpu += (children.ru_utime.tv_usec + children.ru_stime.tv_usec) / 1e6;
    figure("seconds", now() - start);
    figure("cpu_seconds", cpu);
}

/* Holds `mib`, and keeps one CPU busy until its input ends. */
static void compute(long mib)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, keep_adding, touched(mib * MIB)) == 0);
    say("filled");
    stay();
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* One pinned process on each core does `count` equal pieces of work, of about 100 us each. */
static void spin(long count)
{
    cpu_set_t allowed, own;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed) || fork() != 0)
            continue;
        CPU_ZERO(&own);
        CPU_SET(cpu, &own);
        CHECK(sched_setaffinity(0, sizeof own, &own) == 0);
        double *took = touched(count * sizeof *took), start = now(), cpu_start = seconds_on(CLOCK_THREAD_CPUTIME_ID);
        for (long piece = 0; piece < count; piece++) {
            double before = now();
            for (volatile int step = 0; step < 50000; step++)
                ;
            took[piece] = now() - before;
        }
        double elapsed = now() - start;
        figure("seconds", elapsed);
        figure("off_cpu_share", 1 - (seconds_on(CLOCK_THREAD_CPUTIME_ID) - cpu_start) / elapsed);
        qsort(took, count, sizeof *took, by_value);
        figure("p999_delay", took[count - 1 - count / 1000] - took[count / 2]);
        figure("worst_delay", took[count - 1] - took[count / 2]);
        _exit(0);
    }
    while (wait(NULL) > 0)
        ;
}

static long sleeps(void)
{
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_nvcsw;
}

/* A fork that overwrites part of the memory makes the page tables worth reading. */
static void time_own_mmaps(long mib)
{
    char *memory = touched(mib * MIB);
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (size_t at = 0; at < mib * MIB / 16; at += 4096)
            memory[at] = 2;
        pause();
    }
    double worst_delay = 0, worst_block = 0;
    for (double end = now() + 6; now() < end; usleep(200)) {
        long sleeps_before = sleeps();
        double before = now();
        munmap(touched(4096), 4096);
        double took = now() - before;
        worst_delay = took > worst_delay ? took : worst_delay;
        /* A call that waits for a lock sleeps. One that only loses its CPU does not. */
        if (sleeps() > sleeps_before && took > worst_block)
            worst_block = took;
    }
    figure("worst_delay", worst_delay);
    figure("worst_block", worst_block);
}

static double reread_all(const pid_t *pids, long count, const char *file)
{
    static char buffer[8192];
    double spent = 0;
    for (long index = 0; index < count; index++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/%s", pids[index], file);
        int fd = open(path, O_RDONLY);
        CHECK(fd >= 0 && pread(fd, buffer, sizeof buffer, 0) > 0);
        usleep(100);
        double before = seconds_on(CLOCK_THREAD_CPUTIME_ID);
        CHECK(pread(fd, buffer, sizeof buffer, 0) > 0);
        spent += seconds_on(CLOCK_THREAD_CPUTIME_ID) - before;
        close(fd);
    }
    return spent / count;
}

/* What the kernel charges for each read of one process, with the descriptor kept open. */
static void bare_reads(long count)
{
    pid_t *pids = calloc(count, sizeof *pids);
    CHECK(pids);
    populate(count, 0, pids);
    sleep(1);
    double before = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    for (long index = 0; index < count; index++)
        seconds_on((~(unsigned)pids[index] << 3) | 2);
    figure("clock", (seconds_on(CLOCK_THREAD_CPUTIME_ID) - before) / count);
    figure("statm", reread_all(pids, count, "statm"));
    figure("stat", reread_all(pids, count, "stat"));
    figure("status", reread_all(pids, count, "status"));
    free(pids);
}

int main(int argc, char **argv)
{
    long count = argc == 3 ? atol(argv[2]) : 0;
    const char *kind = count > 0 ? argv[1] : "";
    if (!strcmp(kind, "idle") || !strcmp(kind, "busy") || !strcmp(kind, "pool")) {
        size_t bytes = strcmp(kind, "pool") ? 4096 : 1000 * MIB;
        void *memory = touched(bytes);
        say("filled");
        populate(count, !strcmp(kind, "busy"), NULL);
        stay();
        munmap(memory, bytes);
    } else if (!strcmp(kind, "churn")) {
        fork_many(count / 10);
        say("ready");
        fork_many(count - count / 10);
        stay();
    } else if (!strcmp(kind, "forks")) {
        time_own_work(fork_many, count);
    } else if (!strcmp(kind, "threads")) {
        time_own_work(start_threads, count);
    } else if (!strcmp(kind, "faults")) {
        time_own_work(fault_mib, count);
    } else if (!strcmp(kind, "pipes")) {
        time_own_work(ping_pong, count);
    } else if (!strcmp(kind, "compute")) {
        compute(count);
    } else if (!strcmp(kind, "spin")) {
        spin(count);
    } else if (!strcmp(kind, "mmaps")) {
        time_own_mmaps(count);
    } else if (!strcmp(kind, "reads")) {
        bare_reads(count);
    } else {
        fputs("usage: load idle|busy|pool|churn|forks|threads|faults|pipes|compute|spin|mmaps|reads COUNT\n", stderr);
        return 2;
    }
    return 0;
}
