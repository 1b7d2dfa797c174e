/* A stand-in for slurmstepd: it loads the plugin and calls the hooks in the real order. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include <slurm/spank.h>

#define MAX_TASKS 64

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
_Noreturn void fail(const char *file, int line, const char *condition);

struct host {
	void *plugin;
	int option_count;
	char **options;
	spank_context_t context;
	uint32_t job_id, step_id, task_count;
	uint64_t memory_mib;
	pid_t pids[MAX_TASKS];
	int statuses[MAX_TASKS];
};

extern struct host host;

/* Takes the host's settings from MOCK_* variables, and loads the plugin as Slurm would. */
void load_plugin(const char *path, int option_count, char **options);
void *plugin_symbol(const char *name);

/* `task` is -1 for hooks that are about no task. Every hook must succeed. */
void call_hook(const char *name, int task);

/* Forks the tasks, holds them through task_post_fork, and lets them run `command`. */
void launch_tasks(char **command);

/* Waits for any task, calls task_exit for it, and returns its index. */
int reap_task(void);

/* Calls exit, and closes the library at once. */
void unload_plugin(void);
