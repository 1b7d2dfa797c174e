/* usage: reaper PROGRAM...
 * Runs slurmd, and adopts its slurmstepds. When one has ended, this writes the CPU time of its whole
 * life, without that of its children, to $RIG_DIR/spent.PID. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int is_slurmstepd(pid_t pid)
{
    char path[64], name[32] = "";
    snprintf(path, sizeof path, "/proc/%d/comm", pid);
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    int is_it = fgets(name, sizeof name, file) && !strcmp(name, "slurmstepd\n");
    fclose(file);
    return is_it;
}

/* A process keeps its clock until it is waited for. */
static void write_cpu_time(pid_t pid)
{
    char path[4096];
    clockid_t clock;
    struct timespec spent;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &spent) != 0)
        return;
    snprintf(path, sizeof path, "%s/spent.%d", getenv("RIG_DIR"), pid);
    FILE *file = fopen(path, "w");
    if (file) {
        fprintf(file, "%.9f\n", spent.tv_sec + spent.tv_nsec / 1e9);
        fclose(file);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2 || !getenv("RIG_DIR") || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        return 2;
    if (fork() == 0) {
        execvp(argv[1], argv + 1);
        _exit(127);
    }
    for (siginfo_t end; waitid(P_ALL, 0, &end, WEXITED | WNOWAIT) == 0; waitpid(end.si_pid, NULL, 0))
        if (is_slurmstepd(end.si_pid))
            write_cpu_time(end.si_pid);
    return 0;
}
