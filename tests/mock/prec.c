/* usage: prec PLUGIN [OPTION...]
 * Steps through task init, poll and task exit, and sees through steptally.h that a prec which
 * dies loses its memory and keeps its CPU time. */
#define _GNU_SOURCE
#include "host.h"
#include "steptally.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>

#define MIB (1024 * 1024)
#define HELD (40 * MIB)
#define BURNT_NS 200000000
#define NEAR(bytes, expected) ((bytes) + MIB >= (uint64_t)(expected) && (bytes) < (uint64_t)(expected) + 4 * MIB)

static struct steptally_totals totals;
static struct steptally_prec precs[4];

/* Holds memory, burns CPU, and stops until the host lets it end. */
static int be_task(void)
{
	struct timespec used;
	static volatile char held[HELD];
	for (size_t at = 0; at < HELD; at += 4096)
		held[at] = 1;
	do
		clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	while (used.tv_sec == 0 && used.tv_nsec < BURNT_NS);
	return raise(SIGSTOP) + held[1];
}

/* Returns how many precs the table holds. */
static int look(void)
{
	__typeof__(steptally_get_totals) *get_totals = plugin_symbol("steptally_get_totals");
	__typeof__(steptally_get_precs) *get_precs = plugin_symbol("steptally_get_precs");
	REQUIRE(get_totals(&totals, sizeof totals) == 0);
	return get_precs(precs, 4, sizeof *precs);
}

static int poll_and_look(void)
{
	__typeof__(steptally_poll) *poll = plugin_symbol("steptally_poll");
	REQUIRE(poll() == 0);
	return look();
}

static uint64_t cpu_ns(void)
{
	return totals.user_ns + totals.system_ns;
}

int main(int argc, char **argv)
{
	siginfo_t info;
	if (argc == 1)
		return be_task();
	setenv("MOCK_TASKS", "2", 1);
	load_plugin(argv[1], argc - 2, argv + 2);
	REQUIRE(look() == 0 && totals.memory_bytes == 0);

	launch_tasks((char *[]){argv[0], NULL});
	REQUIRE(look() == 2 && precs[0].pid == (uint32_t)host.pids[0] && precs[1].task == 1);

	for (int task = 0; task < 2; task++)
		REQUIRE(waitid(P_PID, host.pids[task], &info, WSTOPPED) == 0);
	REQUIRE(poll_and_look() == 2 && precs[0].live && precs[1].live && strcmp(precs[0].name, "prec") == 0);
	REQUIRE(NEAR(precs[0].memory_bytes, HELD) && NEAR(totals.memory_bytes, 2 * HELD));
	REQUIRE(precs[0].cpu_ns >= BURNT_NS && cpu_ns() >= 2 * BURNT_NS);
	uint64_t cpu_while_alive = cpu_ns();
	/* What one slow sweep finds counts in full only once the next has confirmed it. */
	REQUIRE(poll_and_look() == 2);

	/* Task 0 dies. Until it is waited for, it stays in the table, marked. */
	kill(host.pids[0], SIGCONT);
	REQUIRE(waitid(P_PID, host.pids[0], &info, WEXITED | WNOWAIT) == 0);
	REQUIRE(poll_and_look() == 2 && !precs[0].live && precs[1].live);
	REQUIRE(precs[0].memory_bytes == 0 && precs[0].cpu_ns >= BURNT_NS);
	REQUIRE(NEAR(totals.memory_bytes, HELD) && cpu_ns() >= cpu_while_alive);

	/* After its task exit it is folded into the totals, and its CPU time is there exactly once. */
	REQUIRE(reap_task() == 0);
	REQUIRE(poll_and_look() == 1 && precs[0].pid == (uint32_t)host.pids[1]);
	REQUIRE(totals.live_count == 1 && totals.dead_count == 1 && NEAR(totals.memory_bytes, HELD));
	REQUIRE(cpu_ns() >= cpu_while_alive && cpu_ns() < cpu_while_alive + BURNT_NS / 2);

	kill(host.pids[1], SIGCONT);
	REQUIRE(reap_task() == 1);
	REQUIRE(look() == 0 && totals.memory_bytes == 0 && NEAR(totals.peak_min_bytes, 2 * HELD));
	/* Until its exec, a task is a copy of valgrind, which is larger than what it goes on to hold. */
	REQUIRE(getenv("MOCK_VALGRIND") || NEAR(totals.peak_bytes, 2 * HELD));
	REQUIRE(cpu_ns() >= cpu_while_alive && cpu_ns() < cpu_while_alive + BURNT_NS / 2);
	unload_plugin();
	return 0;
}
