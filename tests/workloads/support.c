/* Holding memory, burning CPU, forking and waiting for one another. */
#include "workload.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

unsigned scale = 1;
double plateau_seconds = 1.2;

void fail(const char *what, const char *file, int line)
{
    fprintf(stderr, "workload: %s:%d: not true: %s (%s)\n", file, line, what, strerror(errno));
    _exit(70);
}

double number(const char *text)
{
    char *end = NULL;
    double value = text ? strtod(text, &end) : -1;
    if (value < 0 || end == text || *end) {
        fprintf(stderr, "workload: expected a number, not '%s'\n", text ? text : "");
        _exit(2);
    }
    return value;
}

size_t mib(double unscaled)
{
    return (size_t)(unscaled * MIB) / scale / PAGE * PAGE;
}

void touch(char *memory, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += PAGE)
        ((volatile char *)memory)[offset] = 1;
}

void read_pages(const char *memory, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += PAGE)
        (void)((const volatile char *)memory)[offset];
}

/* Anonymous when fd is -1. */
char *map(size_t bytes, int flags, int fd)
{
    /* cppcheck-suppress invalidFunctionArg ; it does not know of MAP_ANONYMOUS */
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

char *hold(size_t bytes)
{
    char *memory = map(bytes, MAP_PRIVATE, -1);
    touch(memory, bytes);
    return memory;
}

void release(char *memory, size_t bytes)
{
    CHECK(munmap(memory, bytes) == 0);
}

/* Flushes as it goes: under cgroup v1, a limit full of dirty pages is an OOM kill. */
void fill_file(int fd, size_t bytes)
{
    static _Alignas(4096) char block[64 * 1024];
    memset(block, 'x', sizeof block);
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(fd, block, bytes - done < sizeof block ? bytes - done : sizeof block);
        CHECK(written > 0);
        done += (size_t)written;
        if (done % mib(64) < sizeof block || done == bytes)
            CHECK(fdatasync(fd) == 0);
    }
}

void rest(double seconds)
{
    struct timespec left = {(time_t)seconds, (long)((seconds - (time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left) != 0)
        CHECK(errno == EINTR);
}

/* Longer than the default sampling interval, so that at least one sample sees this state. */
void plateau(void)
{
    rest(plateau_seconds);
}

void burn(double seconds)
{
    clock_t end = clock() + (clock_t)(seconds * CLOCKS_PER_SEC);
    while (clock() < end)
        for (volatile unsigned spin = 0; spin < 100000; spin++) {
        }
}

/* True in the child. */
bool forked(void)
{
    pid_t pid = fork();
    CHECK(pid >= 0);
    return pid == 0;
}

void reap(void)
{
    int status;
    CHECK(wait(&status) > 0);
    CHECK(status == 0);
}

/* With an empty environment, so that nothing but ancestry ties the new program to the job. */
void exec_self(const char *entry_point, size_t argument)
{
    char text[24];
    char *environment[] = {NULL};
    snprintf(text, sizeof text, "%zu", argument);
    char program[4096] = {0};
    CHECK(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    execle(program, "workload", entry_point, text, NULL, environment);
    fail("exec", __FILE__, __LINE__);
}

/* Tells the test where the job is, and waits for a line (or the end) of standard input. */
void checkpoint(const char *name)
{
    char byte = 0;
    CHECK(dprintf(STDOUT_FILENO, "at %s\n", name) > 0);
    while (byte != '\n' && read(STDIN_FILENO, &byte, 1) == 1) {
    }
}

struct gate new_gate(void)
{
    int ends[2];
    CHECK(pipe(ends) == 0);
    return (struct gate){ends[0], ends[1]};
}

void post(struct gate gate, unsigned count)
{
    while (count--)
        CHECK(write(gate.write_fd, "", 1) == 1);
}

void await(struct gate gate, unsigned count)
{
    char byte;
    while (count--)
        CHECK(read(gate.read_fd, &byte, 1) == 1);
}

struct crew new_crew(void)
{
    return (struct crew){new_gate(), new_gate()};
}

void stand_by(struct crew crew)
{
    post(crew.ready, 1);
    await(crew.dismissed, 1);
    leave();
}

void hold_then_dismiss(struct crew crew, unsigned members)
{
    await(crew.ready, members);
    plateau();
    post(crew.dismissed, members);
    while (members--)
        reap();
}
