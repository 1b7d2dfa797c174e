/* One process of a random tree: carries out orders for real, and knows nothing of the model. */
#include "random.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

/* Such a lock survives exec, is not inherited, and goes only after the process's memory has gone. */
void lock_life(int actor, short type)
{
    struct flock byte = {.l_type = type, .l_whence = SEEK_SET, .l_start = actor, .l_len = 1};
    CHECK(fcntl(ALIVE_FD, F_SETLKW, &byte) == 0);
}

/* True in the new actor. */
static bool spawned(enum action how)
{
    if (how == FORK)
        return forked();
    struct gate parent_gone = new_gate();
    char byte;
    bool is_new = forked();
    if (is_new) {
        CHECK(setsid() > 0);
        if (!forked())
            leave_unwaited();
    }
    /* The process in between shares our pages, and the model does not know of it. */
    close(parent_gone.write_fd);
    CHECK(read(parent_gone.read_fd, &byte, 1) == 0);
    close(parent_gone.read_fd);
    return is_new;
}

void act(int actor)
{
    struct {
        char *memory;
        size_t bytes;
    } slots[SLOTS] = {0};
    struct order order;

    for (;;) {
        lock_life(actor, F_WRLCK);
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
