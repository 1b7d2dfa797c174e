/* Jobs that grow until they are killed. Each counts the bytes that it has touched in a mapped
 * file, as one native 64-bit number, so that the count outlives it. */
#include "workload.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#define STRIDE (2 * MIB)
#define MOST_MIB 3000

static _Atomic uint64_t *touched;

static void open_count(const char *path)
{
    CHECK(path != NULL);
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(fd >= 0 && ftruncate(fd, sizeof *touched) == 0);
    touched = (_Atomic uint64_t *)map(sizeof *touched, MAP_SHARED, fd);
    close(fd);
}

/* Counts each stride before touching it, so that the count is never too low. */
static void fill(char *memory, size_t bytes)
{
    for (size_t offset = 0; offset + STRIDE <= bytes; offset += STRIDE) {
        *touched += STRIDE;
        touch(memory + offset, STRIDE);
    }
}

static struct truth plain(char **arguments)
{
    open_count(*arguments);
    fill(map(mib(MOST_MIB), MAP_PRIVATE, -1), mib(MOST_MIB));
    return (struct truth){.peak_bytes = *touched, .processes = 1};
}

static void *fill_huge_pages(void *unused)
{
    size_t bytes = mib(MOST_MIB / 2);
    char *memory = map(bytes + STRIDE, MAP_PRIVATE, -1);
    memory += -(uintptr_t)memory % STRIDE;
    CHECK(madvise(memory, bytes, MADV_HUGEPAGE) == 0);
    fill(memory, bytes);
    return unused;
}

static struct truth huge(char **arguments)
{
    pthread_t other;
    open_count(*arguments);
    CHECK(pthread_create(&other, NULL, fill_huge_pages, NULL) == 0);
    fill_huge_pages(NULL);
    CHECK(pthread_join(other, NULL) == 0);
    return (struct truth){.peak_bytes = *touched, .processes = 2};
}

static struct truth copying(char **arguments)
{
    struct crew crew = new_crew();
    char *memory = map(mib(700), MAP_PRIVATE, -1);
    open_count(*arguments);
    fill(memory, mib(700));
    if (forked()) {
        fill(memory, mib(700));
        stand_by(crew);
    }
    hold_then_dismiss(crew, 1);
    return (struct truth){.peak_bytes = *touched, .processes = 2};
}

const struct workload runaway_workloads[] = {
    {"runaway", plain, "FILE grows at full speed to 3000, and counts the bytes in FILE"},
    {"runaway-huge", huge, "FILE the same in two threads, on transparent huge pages"},
    {"runaway-cow", copying, "FILE holds 700, and a fork overwrites it all; counts likewise"},
    {0},
};
