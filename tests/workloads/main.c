/* The command line: finds a workload by name, runs it and prints its truth. */
#include "workload.h"

#include <stdio.h>
#include <string.h>

static const struct workload *const families[] = {
    private_workloads, file_workloads, shared_workloads, process_workloads, limit_workloads,
    runaway_workloads, extreme_workloads, random_workloads, proof_workloads, NULL,
};

static const struct {
    const char *name;
    void (*enter)(char **arguments);
} entry_points[] = {
    {"continue-spike", continue_spike}, {"continue-orphan", continue_orphan},
    {"continue-actor", continue_actor}, {"continue-exit", continue_exit},
    {"deny", deny},                     {"adopt", adopt},
    {"starter", starter},
};

static void print_usage(FILE *out)
{
    fputs("usage: workload [--scale N] [--plateau SECONDS] NAME [ARGUMENT...]\n"
          "       workload deny perf,pidfd,kcmp -- COMMAND...   run COMMAND with those system calls failing\n"
          "       workload adopt SPOOL NODE JOB PID             put PID in JOB's extern step\n"
          "       workload starter fork|exec|stay COMMAND...    installed setuid, start COMMAND as a container would\n\n"
          "Runs a job and prints 'truth' and a JSON object: its real peak, CPU time and I/O.\n"
          "Sizes below are MiB, and --scale divides them. A steady state lasts --plateau seconds (1.2).\n"
          "A job that pauses prints 'at NAME' and waits for a line of input.\n\n",
          out);
    for (const struct workload *const *family = families; *family; family++)
        for (const struct workload *workload = *family; workload->name; workload++)
            fprintf(out, "  %-17s %s\n", workload->name, workload->description);
}

static const struct workload *find_workload(const char *name)
{
    for (const struct workload *const *family = families; *family; family++)
        for (const struct workload *workload = *family; workload->name; workload++)
            if (strcmp(workload->name, name) == 0)
                return workload;
    return NULL;
}

int main(int count, char **words)
{
    if (count > 1 && strcmp(words[1], "--help") == 0) {
        print_usage(stdout);
        return 0;
    }
    for (words++; *words; words += 2) {
        if (strcmp(*words, "--scale") == 0)
            scale = (unsigned)number(words[1]);
        else if (strcmp(*words, "--plateau") == 0)
            plateau_seconds = number(words[1]);
        else
            break;
    }
    const char *name = *words ? *words : "";
    for (size_t i = 0; i < sizeof entry_points / sizeof *entry_points; i++)
        if (strcmp(entry_points[i].name, name) == 0)
            entry_points[i].enter(words + 1);

    const struct workload *workload = find_workload(name);
    if (!workload || scale == 0) {
        print_usage(stderr);
        return 2;
    }
    open_ledger();
    print_truth(workload->run(words + 1));
    return 0;
}
