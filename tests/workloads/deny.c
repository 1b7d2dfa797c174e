/* Runs a command as an old kernel or a container's seccomp profile would: without some system calls. */
#include "workload.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
    const char *source;
    unsigned call, error;
} calls[] = {
    {"perf", SYS_perf_event_open, EACCES},
    {"pidfd", SYS_pidfd_open, ENOSYS},
    {"kcmp", SYS_kcmp, EPERM},
};

static void deny_call(unsigned call, unsigned error)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

void deny(char **arguments)
{
    CHECK(arguments[0] && arguments[1] && strcmp(arguments[1], "--") == 0 && arguments[2]);
    if (geteuid() != 0)
        CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    for (const char *source; (source = strsep(&arguments[0], ","));) {
        size_t i = 0;
        while (strcmp(calls[i].source, source) != 0)
            if (++i == sizeof calls / sizeof *calls) {
                fprintf(stderr, "workload: cannot deny '%s'; see --help\n", source);
                _exit(2);
            }
        deny_call(calls[i].call, calls[i].error);
    }
    execvp(arguments[2], arguments + 2);
    fail("exec", __FILE__, __LINE__);
}
