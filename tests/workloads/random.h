/* What the director of a random process tree and its actors say to each other. */
#ifndef RANDOM_H
#define RANDOM_H

#include "workload.h"

enum { ACTORS = 8, SLOTS = 4 };

/* Fixed numbers, so that an actor finds them after exec. */
enum {
    DONE_FD = 210,       /* an actor writes a byte here when it has carried out an order */
    ALIVE_FD = 211,      /* actor N holds a lock on byte N of this file for as long as it lives */
    FIRST_ORDER_FD = 212 /* actor N reads its orders from this descriptor plus N */
};

enum action { ALLOCATE, SHARE, OVERWRITE, FREE, FORK, DETACH, EXEC, EXIT, ACTIONS };

struct order {
    enum action action;
    int slot;     /* which of the actor's mappings */
    int child;    /* the new actor, for FORK and DETACH */
    size_t bytes; /* for ALLOCATE and SHARE */
};

int watch_actor(int actor);
void await_end(int pidfd);
_Noreturn void act(int actor);

#endif
