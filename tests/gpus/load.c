/* usage: gpu-load [--graphics|--mps] DEVICE PHASE...
 * A program for the stand-in's GPUs. DEVICE counts as in CUDA, within CUDA_VISIBLE_DEVICES.
 * A PHASE is MIB:PERCENT:SECONDS, with `:spin` to keep a CPU busy too. Without SECONDS it lasts
 * until a line or the end of the input. Prints `on UUID`, `phase N` as each begins, and `busy SECONDS`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "node.h"

static void fail(const char *message)
{
    fprintf(stderr, "gpu-load: %s\n", message);
    exit(2);
}

static const char *find_uuid(unsigned number)
{
    static struct device gpus[MOST_DEVICES];
    const char *uuids[MOST_DEVICES * MOST_SLICES];
    unsigned gpu_count = visible_gpus(gpus), count = 0;
    for (unsigned gpu = 0; gpu < gpu_count; gpu++) {
        for (unsigned slice = 0; slice < gpus[gpu].slice_count; slice++)
            uuids[count++] = gpus[gpu].slices[slice].uuid;
        if (!gpus[gpu].slice_count)
            uuids[count++] = gpus[gpu].uuid;
    }
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list) {
        const char *name = strsep(&list, ",");
        for (; name && number; number--)
            name = strsep(&list, ",");
        if (!name || !*name)
            return NULL;
        if (strchr(name, '-'))
            return name;
        number = atoi(name);
    }
    return number < count ? uuids[number] : NULL;
}

static void pass_time(uint64_t from_ns, double seconds, bool spins)
{
    if (seconds < 0) {
        for (int byte = 0; byte != '\n' && byte != EOF;)
            byte = getchar();
        return;
    }
    while (now_ns() < from_ns + seconds * 1e9)
        if (!spins)
            usleep(5000);
}

int main(int count, char **words)
{
    char kind = 'C', name[128];
    if (count > 1 && words[1][0] == '-') {
        kind = strcmp(words[1], "--mps") ? 'G' : 'M';
        count--, words++;
    }
    const char *uuid = count > 2 ? find_uuid(atoi(words[1])) : NULL;
    if (!uuid)
        fail("no such device, or no phase");
    snprintf(name, sizeof name, "clients/%s.%d", uuid, getpid());
    FILE *history = fopen(node_path(name), "we");
    if (!history)
        fail("$FAKE_GPUS names no node");
    setlinebuf(history);
    setlinebuf(stdout);
    fprintf(history, "%c\n", kind);
    printf("on %s\n", uuid);

    double busy_seconds = 0;
    for (int phase = 2; phase < count; phase++) {
        unsigned mib, percent;
        double seconds = -1;
        if (sscanf(words[phase], "%u:%u:%lf", &mib, &percent, &seconds) < 2)
            fail("a phase is MIB:PERCENT[:SECONDS[:spin]]");
        uint64_t from_ns = now_ns();
        fprintf(history, "%llu %llu %u\n", (unsigned long long)from_ns, (unsigned long long)mib << 20, percent);
        printf("phase %d\n", phase - 1);
        pass_time(from_ns, seconds, strstr(words[phase], "spin"));
        busy_seconds += (now_ns() - from_ns) / 1e9 * percent / 100;
    }
    fprintf(history, "%llu 0 0\n", (unsigned long long)now_ns());
    fclose(history);
    printf("busy %.3f\n", busy_seconds);
    return 0;
}
