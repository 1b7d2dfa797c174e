/*
 * A random process tree and its oracle. The director gives one order at a time and keeps its own
 * model of which pages exist, so the true peak owes nothing to the kernel's counters.
 */
#include "random.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ORDERS = 36 };

/* Pages that came into being together. They exist while any actor's slot refers to them. */
struct block {
    size_t bytes;
    bool shared;
    int references;
};

struct model {
    struct block blocks[ORDERS];
    int block_count;
    bool alive[ACTORS];
    struct block *slots[ACTORS][SLOTS];
};

static uint64_t random_state;
static int order_fds[ACTORS], done_fd;

/* A 64-bit linear congruential generator, so that a seed means the same with every C library. */
static int below(int limit)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (int)((random_state >> 33) % (uint64_t)limit);
}

static size_t bytes_held(const struct model *model)
{
    size_t total = 0;
    for (int i = 0; i < model->block_count; i++)
        total += model->blocks[i].references ? model->blocks[i].bytes : 0;
    return total;
}

static int actors_alive(const struct model *model)
{
    int count = 0;
    for (int actor = 0; actor < ACTORS; actor++)
        count += model->alive[actor];
    return count;
}

static void assign(struct block **slot, struct block *block)
{
    if (*slot)
        (*slot)->references--;
    if (block)
        block->references++;
    *slot = block;
}

static struct block *new_block(struct model *model, size_t bytes, bool shared)
{
    model->blocks[model->block_count] = (struct block){.bytes = bytes, .shared = shared};
    return &model->blocks[model->block_count++];
}

static void update_model(struct model *model, int actor, struct order order)
{
    struct block **slots = model->slots[actor], **slot = &slots[order.slot];
    switch (order.action) {
    case ALLOCATE:
    case SHARE:
        assign(slot, new_block(model, order.bytes, order.action == SHARE));
        break;
    case OVERWRITE:
        /* Copy on write. With no other reference the old block goes, and nothing has changed. */
        if (!(*slot)->shared)
            assign(slot, new_block(model, (*slot)->bytes, false));
        break;
    case FREE:
        assign(slot, NULL);
        break;
    case FORK:
    case DETACH:
        model->alive[order.child] = true;
        for (int i = 0; i < SLOTS; i++)
            assign(&model->slots[order.child][i], slots[i]);
        break;
    default:
        model->alive[actor] = order.action == EXEC;
        for (int i = 0; i < SLOTS; i++)
            assign(&slots[i], NULL);
    }
}

static bool is_possible(const struct model *model, int actor, struct order order)
{
    if (!model->alive[actor])
        return false;
    switch (order.action) {
    case ALLOCATE:
    case SHARE:
        return !model->slots[actor][order.slot];
    case OVERWRITE:
    case FREE:
        return model->slots[actor][order.slot] != NULL;
    case FORK:
    case DETACH:
        return !model->alive[order.child];
    case EXIT:
        return actors_alive(model) > 1;
    default:
        return true;
    }
}

static struct order random_order(void)
{
    static const enum action weighted[] = {ALLOCATE, ALLOCATE,  ALLOCATE, SHARE, OVERWRITE, OVERWRITE, OVERWRITE,
                                           FREE,     FREE,      FORK,     FORK,  DETACH,    EXEC,      EXIT};
    struct order order = {0};
    order.action = weighted[below(sizeof weighted / sizeof *weighted)];
    order.slot = below(SLOTS);
    order.child = below(ACTORS);
    order.bytes = mib(2 + below(23));
    return order;
}

static void carry_out(int actor, struct order order)
{
    int pidfd = order.action == EXIT ? watch_actor(actor) : -1;
    CHECK(write(order_fds[actor], &order, sizeof order) == sizeof order);
    if (order.action == EXIT)
        await_end(pidfd);
    else
        await((struct gate){.read_fd = done_fd}, order.action == FORK || order.action == DETACH ? 2 : 1);
}

static void move_fd(int from, int to)
{
    CHECK(from >= 0 && dup2(from, to) == to);
    close(from);
}

static void start_first_actor(void)
{
    struct gate done = new_gate();
    done_fd = done.read_fd;
    move_fd(done.write_fd, DONE_FD);
    move_fd(memfd_create("alive", 0), ALIVE_FD);
    for (int actor = 0; actor < ACTORS; actor++) {
        struct gate orders = new_gate();
        order_fds[actor] = orders.write_fd;
        move_fd(orders.read_fd, FIRST_ORDER_FD + actor);
    }
    if (forked()) {
        /* So that the actors end if the director does. */
        for (int actor = 0; actor < ACTORS; actor++)
            close(order_fds[actor]);
        act(0);
    }
    await(done, 1);
}

static struct truth random_tree(char **arguments)
{
    static const char *const action_names[ACTIONS] = {"allocate", "share",  "overwrite", "free",
                                                      "fork",     "detach", "exec",      "exit"};
    struct model model = {.alive = {true}};
    struct truth truth = {.processes = ACTORS + 2};
    random_state = (uint64_t)number(*arguments);
    bool verbose = arguments[1] && strcmp(arguments[1], "verbose") == 0;

    start_first_actor();
    for (int given = 0; given < ORDERS;) {
        int actor = below(ACTORS);
        struct order order = random_order();
        if (!is_possible(&model, actor, order))
            continue;
        carry_out(actor, order);
        update_model(&model, actor, order);
        given++;
        size_t held = bytes_held(&model);
        if (held > truth.peak_bytes)
            truth.peak_bytes = held;
        if (verbose)
            fprintf(stderr, "actor %d: %-9s (slot %d, child %d) -> %zu MiB\n", actor, action_names[order.action],
                    order.slot, order.child, held / MIB);
        if (below(4) == 0)
            rest(below(30) / 1000.0);
    }
    for (int actor = 0; actor < ACTORS; actor++)
        if (model.alive[actor])
            carry_out(actor, (struct order){.action = EXIT});
    return truth;
}

const struct workload random_workloads[] = {
    {"random", random_tree, "SEED [verbose] a process tree that allocates, shares, forks, execs, detaches and exits"},
    {0},
};
