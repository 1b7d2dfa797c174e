/* Shared memory of every kind, mapped and not. */
#include "workload.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

static struct truth touched_by(unsigned processes, char *memory, size_t bytes)
{
    struct crew crew = new_crew();
    touch(memory, bytes);
    for (unsigned i = 1; i < processes; i++)
        if (forked()) {
            touch(memory, bytes);
            stand_by(crew);
        }
    hold_then_dismiss(crew, processes - 1);
    /* Freeing it is dear, and at exit the ledger would miss that. */
    release(memory, bytes);
    return (struct truth){.peak_bytes = bytes, .processes = processes};
}

static struct truth memfd(char **arguments)
{
    int fd = memfd_create("workload", 0);
    (void)arguments;
    CHECK(fd >= 0 && ftruncate(fd, (off_t)mib(400)) == 0);
    struct truth truth = touched_by(8, map(mib(400), MAP_SHARED, fd), mib(400));
    close(fd);
    return truth;
}

static struct truth anonymous(char **arguments)
{
    (void)arguments;
    return touched_by(4, map(mib(300), MAP_SHARED, -1), mib(300));
}

static char *attach(int segment)
{
    char *memory = shmat(segment, NULL, 0);
    CHECK((intptr_t)memory != -1);
    return memory;
}

static struct truth sysv(char **arguments)
{
    int segment = shmget(IPC_PRIVATE, mib(300), 0600);
    char *memory = attach(segment);
    (void)arguments;
    CHECK(shmctl(segment, IPC_RMID, NULL) == 0);
    return touched_by(4, memory, mib(300));
}

static struct truth sysv_detached(char **arguments)
{
    int segment = shmget(IPC_PRIVATE, mib(300), 0600);
    char *memory = attach(segment);
    (void)arguments;
    touch(memory, mib(300));
    CHECK(shmdt(memory) == 0);
    hold(mib(100));
    plateau();
    CHECK(shmctl(segment, IPC_RMID, NULL) == 0);
    return (struct truth){.peak_bytes = mib(300) + mib(100), .processes = 1};
}

static struct truth open_but_unmapped(int fd)
{
    CHECK(fd >= 0);
    hold(mib(100));
    fill_file(fd, mib(300));
    plateau();
    close(fd);
    return (struct truth){.peak_bytes = mib(100) + mib(300), .processes = 1};
}

static struct truth memfd_unmapped(char **arguments)
{
    (void)arguments;
    return open_but_unmapped(memfd_create("workload", 0));
}

static struct truth shm_unlinked(char **arguments)
{
    char path[] = "/dev/shm/workload-XXXXXX";
    int fd = mkstemp(path);
    (void)arguments;
    CHECK(unlink(path) == 0);
    return open_but_unmapped(fd);
}

static struct truth written_by_dead_child(const char *path)
{
    if (forked()) {
        int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
        CHECK(fd >= 0);
        fill_file(fd, mib(500));
        leave();
    }
    reap();
    plateau();
    return (struct truth){.peak_bytes = mib(500), .processes = 2};
}

static struct truth tmpfs(char **arguments)
{
    char path[64];
    (void)arguments;
    snprintf(path, sizeof path, "/dev/shm/workload-%d", getpid());
    struct truth truth = written_by_dead_child(path);
    CHECK(unlink(path) == 0);
    return truth;
}

static struct truth tmpfs_left(char **arguments)
{
    CHECK(*arguments != NULL);
    return written_by_dead_child(*arguments);
}

static char *map_batch(pid_t loader_pid, int worker, int flags)
{
    char name[64];
    snprintf(name, sizeof name, "/workload-%d-batch-%d", loader_pid, worker);
    int fd = shm_open(name, O_RDWR | flags, 0600);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)mib(50)) == 0);
    if (!(flags & O_CREAT))
        CHECK(shm_unlink(name) == 0);
    char *batch = map(mib(50), MAP_SHARED, fd);
    close(fd);
    return batch;
}

static struct truth loader(char **arguments)
{
    enum { WORKERS = 4, ROUNDS = 4 };
    struct gate wanted[WORKERS], made = new_gate();
    pid_t loader_pid = getpid();
    (void)arguments;
    hold(mib(200));
    for (int worker = 0; worker < WORKERS; worker++) {
        wanted[worker] = new_gate();
        if (!forked())
            continue;
        for (int round = 0; round < ROUNDS; round++) {
            await(wanted[worker], 1);
            char *batch = map_batch(loader_pid, worker, O_CREAT | O_EXCL);
            touch(batch, mib(50));
            release(batch, mib(50));
            post(made, 1);
        }
        leave();
    }
    for (int round = 0; round < ROUNDS; round++) {
        char *batches[WORKERS];
        for (int worker = 0; worker < WORKERS; worker++)
            post(wanted[worker], 1);
        await(made, WORKERS);
        for (int worker = 0; worker < WORKERS; worker++) {
            batches[worker] = map_batch(loader_pid, worker, 0);
            read_pages(batches[worker], mib(50));
        }
        if (round == 1)
            plateau();
        for (int worker = 0; worker < WORKERS; worker++)
            release(batches[worker], mib(50));
    }
    for (int worker = 0; worker < WORKERS; worker++)
        reap();
    return (struct truth){.peak_bytes = mib(200) + WORKERS * mib(50), .processes = WORKERS + 1};
}

const struct workload shared_workloads[] = {
    {"memfd", memfd, "8 processes map and touch one memfd of 400"},
    {"shared-anonymous", anonymous, "4 processes touch one MAP_SHARED mapping of 300"},
    {"sysv", sysv, "4 processes touch one System V segment of 300"},
    {"sysv-detached", sysv_detached, "fills a System V segment of 300, detaches it, then holds 100"},
    {"memfd-unmapped", memfd_unmapped, "holds 100 and writes 300 to a memfd"},
    {"shm-unlinked", shm_unlinked, "holds 100 and writes 300 to an unlinked file in /dev/shm"},
    {"tmpfs", tmpfs, "a child writes 500 to /dev/shm and exits; the file stays a while"},
    {"tmpfs-left", tmpfs_left, "PATH the same, but the file outlives the job"},
    {"loader", loader, "holds 200; 4 workers hand it batches of 50 through /dev/shm"},
    {0},
};
