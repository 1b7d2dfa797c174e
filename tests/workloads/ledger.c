/* Adds up the CPU time of a job's processes, as each of them reads it from its own clock. */
#include "workload.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* A pipe's write end, at a fixed number so that it is still found after exec. */
enum { LEDGER_FD = 200 };

struct entry {
    double cpu_seconds;
    int64_t waited_for;
};

static int ledger_read_fd;
static size_t bytes_per_process;

static double own_cpu_seconds(void)
{
    struct timespec now;
    CHECK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now) == 0);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static double reaped_cpu_seconds(void)
{
    struct rusage usage;
    CHECK(getrusage(RUSAGE_CHILDREN, &usage) == 0);
    return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static size_t own_anonymous_bytes(void)
{
    size_t resident_pages, file_pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(statm != NULL);
    CHECK(fscanf(statm, "%*u %zu %zu", &resident_pages, &file_pages) == 2);
    fclose(statm);
    return (resident_pages - file_pages) * (size_t)getpagesize();
}

void open_ledger(void)
{
    struct gate ends = new_gate();
    /* Nobody reads until the job is over, so there must be room for every entry. */
    CHECK(fcntl(ends.write_fd, F_SETPIPE_SZ, 256 * 1024) > 0);
    CHECK(dup2(ends.write_fd, LEDGER_FD) == LEDGER_FD);
    close(ends.write_fd);
    ledger_read_fd = ends.read_fd;
    /* This program as it starts, and room for its stack and buffers to grow. */
    bytes_per_process = own_anonymous_bytes() + 128 * 1024;
}

void enter_cpu(bool waited_for)
{
    struct entry entry = {own_cpu_seconds(), waited_for};
    CHECK(write(LEDGER_FD, &entry, sizeof entry) == sizeof entry);
}

void close_ledger(void)
{
    close(LEDGER_FD);
}

void leave(void)
{
    enter_cpu(true);
    _exit(0);
}

void leave_unwaited(void)
{
    enter_cpu(false);
    _exit(0);
}

void continue_exit(char **arguments)
{
    (void)arguments;
    leave();
}

/*
 * Waits for every process of the job, however detached, as each holds the pipe open.
 * A process cannot time its own exit, which is dear when it maps much: cpu_with_exits_seconds
 * includes that for the children that were waited for.
 */
void print_truth(struct truth truth)
{
    double all = 0, unwaited = 0;
    struct entry entry;
    close_ledger();
    while (read(ledger_read_fd, &entry, sizeof entry) == sizeof entry) {
        all += entry.cpu_seconds;
        unwaited += entry.waited_for ? 0 : entry.cpu_seconds;
    }
    double own = own_cpu_seconds();
    CHECK(dprintf(STDOUT_FILENO,
                  "truth {\"peak_bytes\":%zu,\"overhead_bytes\":%zu,\"cpu_seconds\":%.4f,"
                  "\"cpu_with_exits_seconds\":%.4f,\"read_bytes\":%zu,\"write_bytes\":%zu}\n",
                  truth.peak_bytes, truth.processes * bytes_per_process, own + all,
                  own + unwaited + reaped_cpu_seconds(), truth.read_bytes, truth.write_bytes) > 0);
}
