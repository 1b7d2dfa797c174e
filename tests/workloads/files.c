/* Files on disk: cache that is not memory in use, and I/O that must outlive its process. */
#include "workload.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* In the working directory, which must be on a disk. Unlinked, so that nothing is left behind. */
static int scratch_file(int flags)
{
    char name[] = "workload-XXXXXX";
    int fd = mkostemp(name, flags);
    CHECK(fd >= 0 && unlink(name) == 0);
    return fd;
}

static struct truth cache(char **arguments)
{
    (void)arguments;
    hold(mib(100));
    int fd = scratch_file(0);
    fill_file(fd, mib(1000));
    plateau();
    close(fd);
    return (struct truth){.peak_bytes = mib(100), .processes = 1};
}

static struct truth mapped(char **arguments)
{
    (void)arguments;
    hold(mib(100));
    /* Reading a hole fills the file cache just as data does, and spares the disk. */
    int fd = scratch_file(0);
    CHECK(ftruncate(fd, (off_t)mib(1000)) == 0);
    char *file = mmap(NULL, mib(1000), PROT_READ, MAP_SHARED, fd, 0);
    CHECK(file != MAP_FAILED);
    read_pages(file, mib(1000));
    plateau();
    release(file, mib(1000));
    close(fd);
    return (struct truth){.peak_bytes = mib(100), .processes = 1};
}

/* Direct I/O, so that bytes asked for and bytes moved to or from the disk are the same number. */
static void write_twice_read_once(size_t bytes)
{
    static _Alignas(4096) char block[64 * 1024];
    int fd = scratch_file(O_DIRECT);
    fill_file(fd, 2 * bytes);
    for (size_t offset = 0; offset < bytes; offset += sizeof block)
        CHECK(pread(fd, block, sizeof block, (off_t)offset) == sizeof block);
}

/* Each reaped process's I/O also shows in its parent's counters: here, twice over. */
static struct truth io(char **arguments)
{
    enum { CHILDREN = 4 };
    size_t bytes = mib(16) / (64 * 1024) * (64 * 1024);
    (void)arguments;
    for (int i = 0; i < CHILDREN; i++) {
        if (forked()) {
            if (forked()) {
                write_twice_read_once(bytes);
                /* One lives to be sampled; the others come and go between samples. */
                if (i == 0)
                    plateau();
                leave();
            }
            reap();
            leave();
        }
        reap();
    }
    return (struct truth){.processes = 3, .read_bytes = CHILDREN * bytes, .write_bytes = CHILDREN * 2 * bytes};
}

const struct workload file_workloads[] = {
    {"cache", cache, "holds 100 and writes a file of 1000"},
    {"mapped", mapped, "holds 100 and reads a file of 1000 through mmap"},
    {"io", io, "4 grandchildren, one after another, each write 32 and read 16"},
    {0},
};
