/* Jobs whose true memory and CPU are known, and what they are built from. */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define PAGE ((size_t)getpagesize())

/* What a job knows about its own peak and I/O. Its CPU time comes from the ledger. */
struct truth {
    size_t peak_bytes;  /* held on purpose at the peak */
    unsigned processes; /* alive at the peak, each with a stack and a little heap on top */
    size_t read_bytes;
    size_t write_bytes;
};

struct workload {
    const char *name;
    struct truth (*run)(char **arguments);
    const char *description;
};

/* Each ends with an empty entry. */
extern const struct workload private_workloads[], file_workloads[], shared_workloads[],
    process_workloads[], limit_workloads[], runaway_workloads[], extreme_workloads[], random_workloads[],
    proof_workloads[];

/* Entry points that are no jobs of their own, and print no truth. */
_Noreturn void continue_spike(char **arguments);
_Noreturn void continue_orphan(char **arguments);
_Noreturn void continue_actor(char **arguments);
_Noreturn void continue_exit(char **arguments);
_Noreturn void deny(char **arguments);
_Noreturn void adopt(char **arguments);
_Noreturn void starter(char **arguments);

/* support.c */
extern unsigned scale;
extern double plateau_seconds;

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
_Noreturn void fail(const char *what, const char *file, int line);
double number(const char *text);
size_t mib(double unscaled);
void touch(char *memory, size_t bytes);
void read_pages(const char *memory, size_t bytes);
char *map(size_t bytes, int flags, int fd);
char *hold(size_t bytes);
void release(char *memory, size_t bytes);
void fill_file(int fd, size_t bytes);
void rest(double seconds);
void plateau(void);
void burn(double seconds);
bool forked(void);
void reap(void);
_Noreturn void exec_self(const char *entry_point, size_t argument);
void checkpoint(const char *name);

/* A counting semaphore over a pipe, which forks share. */
struct gate {
    int read_fd, write_fd;
};
struct gate new_gate(void);
void post(struct gate gate, unsigned count);
void await(struct gate gate, unsigned count);

/* Children that each do some work and then stay, with their memory, until they are dismissed. */
struct crew {
    struct gate ready, dismissed;
};
struct crew new_crew(void);
_Noreturn void stand_by(struct crew crew);
void hold_then_dismiss(struct crew crew, unsigned members);

/* ledger.c: every process of a job enters its CPU clock before it ends. */
void open_ledger(void);
void enter_cpu(bool waited_for);
void close_ledger(void);
_Noreturn void leave(void);
_Noreturn void leave_unwaited(void);
void print_truth(struct truth truth);

#endif
