/* The made-up node that the stand-in NVML and gpu-load share. It is the folder $FAKE_GPUS:
 *
 *   devices     a line for each GPU, in the order of PCI addresses: MINOR MIB [SLICES [gpm]]
 *   devices.NODE the same, for a node with GPUs of its own
 *   nvidiaMINOR its device file, if any. A GPU whose file a cgroup forbids does not show
 *   clients/    a file UUID.PID for each process: a kind (C, G or M), then lines of NS BYTES PERCENT
 *   fault       what the library is to do wrong; see nvml.c
 */
#ifndef NODE_H
#define NODE_H

#include <stdbool.h>
#include <stdint.h>

enum { MOST_DEVICES = 64, MOST_SLICES = 7 };

struct device {
    char uuid[32];
    unsigned minor, bus, slice_count, slice_index;
    uint64_t total_bytes;
    bool has_gpm;
    /* One of the two is set where there is MIG. */
    struct device *slices, *parent;
};

/* The GPUs that this process may open. Returns their number. */
unsigned visible_gpus(struct device gpus[MOST_DEVICES]);
/* The result lasts until the next call. */
const char *node_path(const char *name);
uint64_t now_ns(void);

#endif
