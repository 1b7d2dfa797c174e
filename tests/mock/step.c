/* usage: step PLUGIN [OPTION...] [-- COMMAND...]
 * Runs one step from start to end, and exits as its last task did. With no command, it is a
 * launch that failed, the extern step, or a program other than slurmstepd. */
#include "host.h"

#include <string.h>
#include <sys/wait.h>

#include <slurm/slurm.h>

int main(int argc, char **argv)
{
	int end = 2, status = 0;
	REQUIRE(argc >= 2);
	while (end < argc && strcmp(argv[end], "--") != 0)
		end++;
	load_plugin(argv[1], end - 2, argv + 2);
	if (host.step_id == SLURM_EXTERN_CONT) {
		call_hook("slurm_spank_task_post_fork", -1);
	} else if (end < argc) {
		launch_tasks(argv + end + 1);
		for (uint32_t ended = 0; ended < host.task_count; ended++)
			status = host.statuses[reap_task()];
	}
	unload_plugin();
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
