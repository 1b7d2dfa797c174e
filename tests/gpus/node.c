#include "node.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

const char *node_path(const char *name)
{
    static char path[4096];
    const char *folder = getenv("FAKE_GPUS");
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "/nonexistent", name);
    return path;
}

uint64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static void add_slices(struct device *gpu)
{
    gpu->slices = calloc(MOST_SLICES, sizeof *gpu);
    for (unsigned index = 0; gpu->slices && index < gpu->slice_count; index++) {
        struct device *slice = &gpu->slices[index];
        *slice = (struct device){.parent = gpu, .slice_index = index, .total_bytes = gpu->total_bytes / 8};
        snprintf(slice->uuid, sizeof slice->uuid, "MIG-%u-%u", gpu->minor, index);
    }
}

unsigned visible_gpus(struct device gpus[MOST_DEVICES])
{
    char line[128], name[32], option[4];
    const char *node = getenv("SLURMD_NODENAME");
    snprintf(name, sizeof name, "devices.%s", node ? node : "");
    FILE *file = fopen(node_path(access(node_path(name), F_OK) ? "devices" : name), "re");
    unsigned count = 0;
    for (unsigned bus = 0x1a; file && count < MOST_DEVICES && fgets(line, sizeof line, file); bus++) {
        struct device *gpu = &gpus[count];
        unsigned mib = 0;
        *gpu = (struct device){.bus = bus};
        gpu->has_gpm = sscanf(line, "%u %u %1u %3s", &gpu->minor, &mib, &gpu->slice_count, option) == 4;
        gpu->total_bytes = (uint64_t)mib << 20;
        snprintf(name, sizeof name, "nvidia%u", gpu->minor);
        if (access(node_path(name), R_OK) != 0 && errno == EPERM)
            continue;
        snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%u", gpu->minor);
        if (gpu->slice_count)
            add_slices(gpu);
        count++;
    }
    if (file)
        fclose(file);
    return count;
}
