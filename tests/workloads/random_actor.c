/* One process of a random tree: carries out orders for real, and knows nothing of the model. */
#include "random.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Such a lock survives exec and is not inherited, so its holder is the actor. */
static struct flock life_of(int actor)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = actor, .l_len = 1};
}

static int watch(pid_t pid)
{
    int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    CHECK(pidfd >= 0);
    return pidfd;
}

int watch_actor(int actor)
{
    struct flock life = life_of(actor);
    CHECK(fcntl(ALIVE_FD, F_GETLK, &life) == 0 && life.l_type == F_WRLCK);
    return watch(life.l_pid);
}

/* A lock or a pipe would tell too soon: exit frees shared memory after it has closed the files. */
void await_end(int pidfd)
{
    CHECK(poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, -1) == 1);
    close(pidfd);
}

/* True in the new actor. */
static bool spawned(enum action how)
{
    if (how == FORK)
        return forked();
    if (!forked())
        return false;
    CHECK(setsid() > 0);
    int between = watch(getpid());
    if (!forked())
        leave_unwaited();
    /* The process in between shares our pages, and the model does not know of it. */
    await_end(between);
    return true;
}

void act(int actor)
{
    struct {
        char *memory;
        size_t bytes;
    } slots[SLOTS] = {0};
    struct order order;

    for (;;) {
        struct flock life = life_of(actor);
        CHECK(fcntl(ALIVE_FD, F_SETLK, &life) == 0);
        /* Half of the actors leave zombies, and half have their children vanish. */
        signal(SIGCHLD, actor % 2 ? SIG_IGN : SIG_DFL);
        CHECK(write(DONE_FD, "", 1) == 1);
        CHECK(read(FIRST_ORDER_FD + actor, &order, sizeof order) == sizeof order);
        switch (order.action) {
        case ALLOCATE:
        case SHARE:
            slots[order.slot].memory = map(order.bytes, order.action == SHARE ? MAP_SHARED : MAP_PRIVATE, -1);
            slots[order.slot].bytes = order.bytes;
            /* fall through */
        case OVERWRITE:
            touch(slots[order.slot].memory, slots[order.slot].bytes);
            break;
        case FREE:
            release(slots[order.slot].memory, slots[order.slot].bytes);
            break;
        case FORK:
        case DETACH:
            if (spawned(order.action))
                actor = order.child;
            break;
        case EXEC:
            exec_self("continue-actor", (size_t)actor);
        default:
            leave_unwaited();
        }
    }
}

void continue_actor(char **arguments)
{
    act((int)number(*arguments));
}
