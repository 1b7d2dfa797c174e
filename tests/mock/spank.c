/* The functions that a host exports to its plugins. */
#define _GNU_SOURCE
#include "host.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

long slurm_api_version(void)
{
	const char *chosen = getenv("MOCK_API");
	return (chosen ? atol(chosen) : 38) << 16;
}

spank_context_t spank_context(void)
{
	return host.context;
}

/* The handle points to the index of the hook's task. */
spank_err_t spank_get_item(spank_t spank, spank_item_t item, ...)
{
	int task = *(int *)spank;
	va_list arguments;
	va_start(arguments, item);
	void *out = va_arg(arguments, void *);
	va_end(arguments);

	if (host.context != S_CTX_REMOTE)
		return ESPANK_NOT_REMOTE;
	if (task < 0 && (item == S_TASK_GLOBAL_ID || item == S_TASK_PID || item == S_TASK_EXIT_STATUS))
		return ESPANK_NOT_TASK;
	switch (item) {
	case S_JOB_UID: *(uid_t *)out = getuid(); break;
	case S_JOB_GID: *(gid_t *)out = getgid(); break;
	case S_JOB_ID: *(uint32_t *)out = host.job_id; break;
	case S_JOB_STEPID: *(uint32_t *)out = host.step_id; break;
	case S_JOB_NODEID: *(uint32_t *)out = 0; break;
	case S_JOB_NNODES:
	case S_STEP_CPUS_PER_TASK: *(uint32_t *)out = 1; break;
	case S_JOB_LOCAL_TASK_COUNT: *(uint32_t *)out = host.task_count; break;
	case S_JOB_NCPUS: *(uint16_t *)out = host.task_count; break;
	case S_JOB_ALLOC_MEM:
	case S_STEP_ALLOC_MEM: *(uint64_t *)out = host.memory_mib; break;
	case S_TASK_GLOBAL_ID: *(uint32_t *)out = task; break;
	case S_TASK_PID: *(pid_t *)out = host.pids[task]; break;
	case S_TASK_EXIT_STATUS: *(int *)out = host.statuses[task]; break;
	default: return ESPANK_BAD_ARG;
	}
	return ESPANK_SUCCESS;
}

/* The job's environment is simply the process's. */
spank_err_t spank_getenv(spank_t spank, const char *name, char *buffer, int length)
{
	(void)spank;
	const char *value = getenv(name);
	if (!value)
		return ESPANK_ENV_NOEXIST;
	return snprintf(buffer, length, "%s", value) < length ? ESPANK_SUCCESS : ESPANK_NOSPACE;
}

spank_err_t spank_setenv(spank_t spank, const char *name, const char *value, int overwrite)
{
	(void)spank;
	return setenv(name, value, overwrite) == 0 ? ESPANK_SUCCESS : ESPANK_ERROR;
}

spank_err_t spank_option_register(spank_t spank, struct spank_option *option)
{
	(void)spank;
	REQUIRE(strncmp(option->name, "tally", 5) == 0 && option->cb);
	return ESPANK_SUCCESS;
}

/* slurmd's log is stderr too, unless MOCK_LOG names a file. */
static int log_fd(void)
{
	static int fd;
	const char *path = getenv("MOCK_LOG");
	if (!fd)
		fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600) : STDERR_FILENO;
	return fd;
}

#define LOGGER(name, fd, prefix)                       \
	void name(const char *format, ...)             \
	{                                              \
		REQUIRE(strcmp(format, "%s") == 0);    \
		va_list arguments;                     \
		va_start(arguments, format);           \
		dprintf(fd, prefix "%s\n", va_arg(arguments, const char *)); \
		va_end(arguments);                     \
	}

LOGGER(slurm_spank_log, STDERR_FILENO, "")
LOGGER(slurm_info, log_fd(), "info: ")
LOGGER(slurm_error, STDERR_FILENO, "error: ")
