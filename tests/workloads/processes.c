/* Processes that are hard to follow: short-lived, detached, unwaited, half dead or oddly named. */
#include "workload.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static struct truth serial(char **arguments)
{
    (void)arguments;
    for (int i = 0; i < 12; i++) {
        if (forked()) {
            char *memory = hold(mib(100));
            burn(0.15);
            release(memory, mib(100));
            leave();
        }
        reap();
    }
    return (struct truth){.peak_bytes = mib(100), .processes = 2};
}

static _Noreturn void work_as_orphan(size_t bytes)
{
    char *memory = hold(bytes);
    burn(2.9);
    release(memory, bytes);
    leave_unwaited();
}

void continue_orphan(char **arguments)
{
    work_as_orphan((size_t)number(*arguments));
}

/* True in a grandchild that has its own session and whose parent is gone. */
static bool detached(void)
{
    if (forked()) {
        CHECK(setsid() > 0);
        if (forked())
            return true;
        leave();
    }
    reap();
    return false;
}

static struct truth orphan(char **arguments)
{
    (void)arguments;
    if (detached())
        work_as_orphan(mib(300));
    return (struct truth){.peak_bytes = mib(300), .processes = 2};
}

static struct truth orphan_exec(char **arguments)
{
    (void)arguments;
    if (detached()) {
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            close(fd);
        CHECK(chdir("/") == 0);
        exec_self("continue-orphan", mib(300));
    }
    return (struct truth){.peak_bytes = mib(300), .processes = 2};
}

static struct truth unwaited(char **arguments)
{
    (void)arguments;
    char *memory = hold(mib(100));
    signal(SIGCHLD, SIG_IGN);
    for (int i = 0; i < 100; i++) {
        if (forked()) {
            burn(0.03);
            /* Left to the exit, this would take time that the ledger misses and a cgroup counts. */
            release(memory, mib(100));
            leave_unwaited();
        }
        /* With SIGCHLD ignored this returns when the child is gone, but collects nothing from it. */
        CHECK(wait(NULL) == -1);
    }
    return (struct truth){.peak_bytes = mib(100), .processes = 2};
}

static struct truth brief_unwaited(char **arguments)
{
    (void)arguments;
    /* Ordinary work first, so that a sample can see this process and its clock. */
    burn(0.2);
    checkpoint("running");
    signal(SIGCHLD, SIG_IGN);
    for (int i = 0; i < 300; i++) {
        if (forked()) {
            burn(0.004);
            leave_unwaited();
        }
        CHECK(wait(NULL) == -1);
    }
    return (struct truth){.processes = 2};
}

static struct truth ping_pong(char **arguments)
{
    struct gate ping = new_gate(), pong = new_gate();
    (void)arguments;
    bool is_child = forked();
    for (int i = 0; i < 150000; i++) {
        post(is_child ? pong : ping, 1);
        await(is_child ? ping : pong, 1);
    }
    if (is_child)
        leave();
    reap();
    return (struct truth){.processes = 2};
}

static void *outlive_leader(void *leader)
{
    CHECK(pthread_join(*(pthread_t *)leader, NULL) == 0);
    char *memory = hold(mib(300));
    burn(0.3);
    plateau();
    release(memory, mib(300));
    print_truth((struct truth){.peak_bytes = mib(300), .processes = 2});
    _exit(0);
}

static struct truth zombie_leader(char **arguments)
{
    static pthread_t leader;
    pthread_t survivor;
    (void)arguments;
    leader = pthread_self();
    CHECK(pthread_create(&survivor, NULL, outlive_leader, &leader) == 0);
    pthread_exit(NULL);
}

static struct truth names(char **arguments)
{
    static const char *const odd_names[] = {"a) Z 1 (b", "two\nlines", "bytes\xff\xfe", "<b>x</b>\033[31m"};
    struct crew crew = new_crew();
    (void)arguments;
    for (int i = 0; i < 4; i++)
        if (forked()) {
            CHECK(prctl(PR_SET_NAME, odd_names[i]) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0);
            hold(mib(100));
            stand_by(crew);
        }
    hold_then_dismiss(crew, 4);
    return (struct truth){.peak_bytes = 4 * mib(100), .processes = 5};
}

static struct truth undumpable(char **arguments)
{
    (void)arguments;
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
    checkpoint("undumpable");
    rest(100);
    fputs("survived\n", stderr);
    return (struct truth){.processes = 1};
}

static void *run_working_child(void *unused)
{
    if (forked()) {
        char *memory = hold(mib(300));
        burn(0.3);
        plateau();
        release(memory, mib(300));
        leave();
    }
    reap();
    return unused;
}

static struct truth thread_child(char **arguments)
{
    pthread_t thread;
    (void)arguments;
    CHECK(pthread_create(&thread, NULL, run_working_child, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    return (struct truth){.peak_bytes = mib(300), .processes = 3};
}

static struct truth pid_namespace(char **arguments)
{
    (void)arguments;
    CHECK(unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0);
    if (forked()) {
        CHECK(getpid() == 1 && setsid() > 0);
        run_working_child(NULL);
        leave();
    }
    reap();
    return (struct truth){.peak_bytes = mib(300), .processes = 3};
}

static struct truth brief_exec(char **arguments)
{
    siginfo_t end;
    (void)arguments;
    hold(mib(400));
    if (forked()) {
        checkpoint("forked");
        execlp("true", "true", NULL);
        fail("exec", __FILE__, __LINE__);
    }
    CHECK(waitid(P_ALL, 0, &end, WEXITED | WNOWAIT) == 0);
    checkpoint("zombie");
    reap();
    return (struct truth){.peak_bytes = mib(400), .processes = 2};
}

static struct truth churn(char **arguments)
{
    unsigned children = (unsigned)number(*arguments);
    for (unsigned i = 0; i < children; i++) {
        if (forked()) {
            burn(0.002);
            leave();
        }
        reap();
    }
    hold(mib(50));
    plateau();
    return (struct truth){.peak_bytes = mib(50), .processes = 2};
}

const struct workload process_workloads[] = {
    {"serial", serial, "12 children, one after another, each hold 100 and burn CPU"},
    {"orphan", orphan, "a double fork with setsid; the orphan holds 300 and burns 2.9 s"},
    {"orphan-exec", orphan_exec, "the same orphan as a new program, with no environment or standard streams"},
    {"unwaited", unwaited, "holds 100 and ignores SIGCHLD; 100 children burn 30 ms each"},
    {"brief-unwaited", brief_unwaited, "burns 0.2 s and pauses; then 300 children that nobody waits for burn 4 ms each"},
    {"ping-pong", ping_pong, "two processes wake each other through pipes, 150,000 times"},
    {"zombie-leader", zombie_leader, "the main thread exits; another then holds 300"},
    {"names", names, "4 non-dumpable children with awkward names hold 100 each"},
    {"undumpable", undumpable, "stops being dumpable and pauses; says so if it is still alive 100 s later"},
    {"thread-child", thread_child, "a second thread forks a child that holds 300"},
    {"pid-namespace", pid_namespace, "a process in a new pid namespace holds 300"},
    {"brief-exec", brief_exec, "holds 400; a child pauses, runs `true`, and stays a zombie for another pause"},
    {"churn", churn, "COUNT children burn 2 ms each, one after another; then holds 50"},
    {0},
};
