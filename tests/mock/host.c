#define _GNU_SOURCE
#include "host.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct host host;

_Noreturn void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "mock host: %s:%d: failed: %s\n", file, line, condition);
	_exit(99);
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);
	return text ? strtoull(text, NULL, 0) : otherwise;
}

void load_plugin(const char *path, int option_count, char **options)
{
	host = (struct host){
		.option_count = option_count,
		.options = options,
		.context = setting("MOCK_CONTEXT", S_CTX_REMOTE),
		.job_id = setting("MOCK_JOB", 7),
		.step_id = setting("MOCK_STEP", 0),
		.task_count = setting("MOCK_TASKS", 1),
		.memory_mib = setting("MOCK_MEM", 1024),
		.plugin = dlopen(path, RTLD_LAZY),
	};
	if (!host.plugin)
		fail(path, 0, dlerror());
	REQUIRE(host.task_count <= MAX_TASKS);
	REQUIRE(strcmp(plugin_symbol("plugin_type"), "spank") == 0);
	REQUIRE(strcmp(plugin_symbol("plugin_name"), "steptally") == 0);
	call_hook("slurm_spank_init", -1);
	call_hook("slurm_spank_init_post_opt", -1);
}

void *plugin_symbol(const char *name)
{
	void *symbol = dlsym(host.plugin, name);
	REQUIRE(symbol);
	return symbol;
}

void call_hook(const char *name, int task)
{
	spank_f *hook = (spank_f *)plugin_symbol(name);
	REQUIRE(hook((spank_t)&task, host.option_count, host.options) == 0);
}

void launch_tasks(char **command)
{
	int gate[2];
	REQUIRE(pipe2(gate, O_CLOEXEC) == 0);
	for (uint32_t task = 0; task < host.task_count; task++) {
		REQUIRE((host.pids[task] = fork()) >= 0);
		if (host.pids[task] == 0) {
			char byte, rank[16];
			close(gate[1]);
			REQUIRE(read(gate[0], &byte, 1) == 0);
			snprintf(rank, sizeof rank, "%u", task);
			setenv("SLURM_PROCID", rank, 1);
			call_hook("slurm_spank_task_init", task);
			execvp(command[0], command);
			_exit(127);
		}
	}
	for (uint32_t task = 0; task < host.task_count; task++)
		call_hook("slurm_spank_task_post_fork", task);
	close(gate[0]);
	close(gate[1]);
}

int reap_task(void)
{
	int status, task = 0;
	pid_t pid = wait(&status);
	REQUIRE(pid > 0);
	while (host.pids[task] != pid)
		REQUIRE(++task < MAX_TASKS);
	host.statuses[task] = status;
	call_hook("slurm_spank_task_exit", task);
	return task;
}

void unload_plugin(void)
{
	call_hook("slurm_spank_exit", -1);
	REQUIRE(dlclose(host.plugin) == 0);
}
