/* A stand-in for libnvidia-ml.so.1. It is compiled against NVIDIA's header, so every call has the
 * real signature and every struct the real layout. With -DOLD it lacks what came after driver 418.
 *
 * As a real driver does, it gives use as the mean of the last finished sixth of a second, and leaves
 * idle processes out of its samples. Each GPU draws 100 W.
 *
 * The file `fault` may hold one of these. It is read at every call, so it can begin in mid-job.
 *   hang, crash    in every call
 *   wait           every call waits until the fault is gone
 *   stuck PATH     the calling thread enters the frozen cgroup whose `tasks` file this is
 *   slow           nvmlInit takes 10 s
 *   lost           every GPU has fallen off the bus
 *   wide           process lists have the 32-byte entries that are reported of driver 535.43
 *   host-pids      pids are those of another namespace
 *   no-samples     no process's use is shown
 */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <dirent.h>
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "node.h"

enum { MOST_CLIENTS = 1024, MPS_SERVER_PID = 3999999, HOST_PID_OFFSET = 3000000, WATTS = 100 };
static const uint64_t PERIOD_NS = 1000000000 / 6, RESERVED_BYTES = 400 << 20;

struct client {
    unsigned pid;
    char kind;
    bool is_live;
    uint64_t bytes;
    double percent;
};

static struct device gpus[MOST_DEVICES];
static unsigned gpu_count;
static char fault[4096];

static bool has_fault(const char *name) { return !strcmp(fault, name); }

static void read_fault(void)
{
    FILE *file = fopen(node_path("fault"), "re");
    if (!file || fscanf(file, "%4095[^\n]", fault) != 1)
        fault[0] = 0;
    if (file)
        fclose(file);
}

static nvmlReturn_t enter(void)
{
    FILE *file;
    for (read_fault(); has_fault("wait"); read_fault())
        usleep(20000);
    while (has_fault("hang"))
        pause();
    if (has_fault("crash"))
        raise(SIGSEGV);
    if (!strncmp(fault, "stuck ", 6) && (file = fopen(fault + 6, "we"))) {
        fprintf(file, "%d\n", gettid());
        fclose(file);
    }
    return has_fault("lost") ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

/* Begins each call that is about one device, and names it `device`. */
#define ENTER(handle)                                                                                       \
    struct device *device = (struct device *)(handle);                                                      \
    if (enter() != NVML_SUCCESS || !device)                                                                 \
    return device ? NVML_ERROR_GPU_IS_LOST : NVML_ERROR_INVALID_ARGUMENT

static bool is_live(unsigned pid)
{
    char path[32], state = 'Z';
    snprintf(path, sizeof path, "/proc/%u/stat", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool is_read = fscanf(file, "%*d (%*[^)]) %c", &state) == 1;
    fclose(file);
    return is_read && state != 'Z';
}

/* Its use is the mean between the two moments. One that was killed has done nothing. */
static bool read_client(FILE *file, struct client *client, uint64_t from_ns, uint64_t to_ns)
{
    unsigned long long at_ns, bytes;
    unsigned percent, last_percent = 0;
    uint64_t last_ns = from_ns;
    if (fscanf(file, "%c", &client->kind) != 1)
        return false;
    while (fscanf(file, "%llu %llu %u", &at_ns, &bytes, &percent) == 3) {
        uint64_t until_ns = at_ns < from_ns ? from_ns : at_ns > to_ns ? to_ns : at_ns;
        client->percent += (double)last_percent * (until_ns - last_ns) / (to_ns - from_ns);
        last_ns = until_ns, last_percent = percent, client->bytes = bytes;
    }
    client->is_live = client->bytes && is_live(client->pid);
    if (client->is_live)
        client->percent += (double)last_percent * (to_ns - last_ns) / (to_ns - from_ns);
    client->pid += has_fault("host-pids") ? HOST_PID_OFFSET : 0;
    return client->is_live || client->percent > 0;
}

static unsigned clients_between(const struct device *device, struct client *clients, uint64_t from_ns, uint64_t to_ns)
{
    DIR *folder = opendir(node_path("clients"));
    unsigned count = 0;
    size_t length = strlen(device->uuid);
    // cppcheck-suppress readdirCalled ; the stream is this call's own
    for (struct dirent *entry; folder && count < MOST_CLIENTS && (entry = readdir(folder));) {
        char name[300];
        if (strncmp(entry->d_name, device->uuid, length) || entry->d_name[length] != '.')
            continue;
        snprintf(name, sizeof name, "clients/%s", entry->d_name);
        FILE *file = fopen(node_path(name), "re");
        if (!file)
            continue;
        clients[count] = (struct client){.pid = atoi(entry->d_name + length + 1)};
        count += read_client(file, &clients[count], from_ns, to_ns);
        fclose(file);
    }
    if (folder)
        closedir(folder);
    return count;
}

static uint64_t period_end_ns(void) { return now_ns() / PERIOD_NS * PERIOD_NS; }

/* The calls of one reading share one search, so that the benchmark is less of the stand-in. */
static unsigned clients_of(const struct device *device, struct client *clients)
{
    static struct client found[MOST_CLIENTS];
    static const struct device *found_on;
    static uint64_t found_ns;
    static unsigned count;
    if (device != found_on || now_ns() > found_ns + 5000000 || period_end_ns() > found_ns) {
        found_on = device, found_ns = now_ns();
        uint64_t end_ns = found_ns / PERIOD_NS * PERIOD_NS;
        count = clients_between(device, found, end_ns - PERIOD_NS, end_ns);
    }
    memcpy(clients, found, count * sizeof *found);
    return count;
}

static double total_percent(const struct client *clients, unsigned count)
{
    double percent = 0;
    for (unsigned index = 0; index < count; index++)
        percent += clients[index].percent;
    return percent > 100 ? 100 : percent;
}

static uint64_t used_bytes(const struct device *device)
{
    struct client clients[MOST_CLIENTS];
    uint64_t bytes = 0;
    for (unsigned count = clients_of(device, clients); count--;)
        bytes += clients[count].is_live ? clients[count].bytes : 0;
    return bytes;
}

nvmlReturn_t nvmlInit_v2(void)
{
    enter();
    if (has_fault("slow"))
        sleep(10);
    gpu_count = visible_gpus(gpus);
    return gpu_count ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = gpu_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *handle)
{
    ENTER(index < gpu_count ? &gpus[index] : NULL);
    *handle = (nvmlDevice_t)device;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t handle, char *uuid, unsigned length)
{
    ENTER(handle);
    snprintf(uuid, length, "%s", device->uuid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t handle, char *name, unsigned length)
{
    ENTER(handle);
    snprintf(name, length, "Stand-in GPU%s", device->parent ? " MIG 1g" : "");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t handle, unsigned *minor)
{
    ENTER(handle);
    *minor = device->minor;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t handle, nvmlPciInfo_t *info)
{
    ENTER(handle);
    *info = (nvmlPciInfo_t){.bus = device->bus};
    snprintf(info->busId, sizeof info->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, device->bus, 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t handle, nvmlMemory_t *memory)
{
    ENTER(handle);
    uint64_t used = used_bytes(device) + RESERVED_BYTES;
    *memory = (nvmlMemory_t){.total = device->total_bytes, .used = used, .free = device->total_bytes - used};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t handle, nvmlUtilization_t *rates)
{
    ENTER(handle);
    struct client clients[MOST_CLIENTS];
    if (device->parent || device->slices)
        return NVML_ERROR_NOT_SUPPORTED;
    *rates = (nvmlUtilization_t){.gpu = total_percent(clients, clients_of(device, clients)) + 0.5};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t handle, unsigned long long *millijoules)
{
    ENTER(handle);
    *millijoules = now_ns() / 1000000 * WATTS;
    return device->parent ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t handle, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long last_stamp)
{
    ENTER(handle);
    struct client clients[MOST_CLIENTS];
    uint64_t stamp = period_end_ns() / 1000;
    unsigned room = *count, listed = clients_of(device, clients);
    if (device->parent || device->slices || has_fault("no-samples"))
        return NVML_ERROR_NOT_SUPPORTED;
    *count = 0;
    for (unsigned index = 0; stamp > last_stamp && index < listed; index++) {
        const struct client *client = &clients[index];
        unsigned pid = client->kind == 'M' ? MPS_SERVER_PID : client->pid, percent = client->percent + 0.5;
        if (percent && ++*count <= room)
            samples[*count - 1] = (nvmlProcessUtilizationSample_t){.pid = pid, .timeStamp = stamp, .smUtil = percent};
    }
    return !*count ? NVML_ERROR_NOT_FOUND : *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

static nvmlReturn_t list(nvmlDevice_t handle, char kind, unsigned *count, void *entries, size_t entry_bytes)
{
    ENTER(handle);
    struct client clients[MOST_CLIENTS];
    unsigned room = *count, listed = clients_of(device, clients);
    if (device->slices)
        return NVML_ERROR_NO_PERMISSION;
    entry_bytes = has_fault("wide") ? 32 : entry_bytes;
    *count = 0;
    for (unsigned index = 0; index < listed; index++) {
        const struct client *client = &clients[index];
        nvmlProcessInfo_t wide[2] = {{client->pid, client->bytes, ~0u, ~0u}};
        if (client->is_live && client->kind == kind && ++*count <= room)
            memcpy((char *)entries + (*count - 1) * entry_bytes, wide, entry_bytes);
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(name, kind, entry)                                                                             \
    nvmlReturn_t name(nvmlDevice_t handle, unsigned *count, entry *entries)                                 \
    {                                                                                                       \
        return list(handle, kind, count, entries, sizeof *entries);                                         \
    }

LIST(nvmlDeviceGetComputeRunningProcesses, 'C', nvmlProcessInfo_v1_t)
LIST(nvmlDeviceGetGraphicsRunningProcesses, 'G', nvmlProcessInfo_v1_t)

#ifndef OLD
LIST(nvmlDeviceGetComputeRunningProcesses_v3, 'C', nvmlProcessInfo_t)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, 'G', nvmlProcessInfo_t)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, 'M', nvmlProcessInfo_t)

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t handle, nvmlMemory_v2_t *memory)
{
    ENTER(handle);
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = device->total_bytes, memory->reserved = RESERVED_BYTES, memory->used = used_bytes(device);
    memory->free = memory->total - memory->reserved - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t handle, unsigned *current, unsigned *pending)
{
    ENTER(handle);
    *current = *pending = device->slices ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t handle, unsigned *count)
{
    ENTER(handle);
    *count = MOST_SLICES;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t handle, unsigned index, nvmlDevice_t *slice)
{
    ENTER(handle);
    if (index >= device->slice_count)
        return NVML_ERROR_NOT_FOUND;
    *slice = (nvmlDevice_t)&device->slices[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t handle, unsigned *id)
{
    ENTER(handle);
    *id = MOST_SLICES + device->slice_index;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t handle, unsigned *id)
{
    ENTER(handle);
    *id = 0;
    return NVML_SUCCESS;
}

struct nvmlGpmSample_st {
    const struct device *slice;
    uint64_t at_ns;
};

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t handle, nvmlGpmSupport_t *support)
{
    ENTER(handle);
    support->isSupportedDevice = device->has_gpm;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample)
{
    *sample = calloc(1, sizeof **sample);
    return *sample ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample)
{
    free(sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t handle, unsigned instance, nvmlGpmSample_t sample)
{
    ENTER(handle);
    if (instance - MOST_SLICES >= device->slice_count)
        return NVML_ERROR_INVALID_ARGUMENT;
    *sample = (struct nvmlGpmSample_st){&device->slices[instance - MOST_SLICES], now_ns()};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request)
{
    struct client clients[MOST_CLIENTS];
    nvmlGpmSample_t first = request->sample1, second = request->sample2;
    if (request->numMetrics != 1 || request->metrics[0].metricId != NVML_GPM_METRIC_GRAPHICS_UTIL ||
        second->at_ns < first->at_ns + 100000000)
        return NVML_ERROR_INVALID_ARGUMENT;
    unsigned count = clients_between(first->slice, clients, first->at_ns, second->at_ns);
    request->metrics[0].value = total_percent(clients, count);
    request->metrics[0].nvmlReturn = NVML_SUCCESS;
    return NVML_SUCCESS;
}
#endif
