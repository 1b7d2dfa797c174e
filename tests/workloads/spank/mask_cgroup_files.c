/*
 * A SPANK plugin that empties files of each task's memory cgroups, as on a kernel that lacks them.
 * List it before steptally, with the files' names as its arguments. Its mounts end with the rig's
 * mount namespace.
 */
#include <limits.h>
#include <slurm/slurm.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

const char plugin_name[] = "mask_cgroup_files";
const char plugin_type[] = "spank";
unsigned int plugin_version;

/* One build has to load in the rig's other Slurm releases too, and the API's major number names the release. */
__attribute__((constructor)) static void claim_the_hosts_version(void)
{
    static const unsigned releases[][2] = {{22, 5}, {23, 2}, {23, 11}, {24, 5}, {24, 11}, {25, 5}, {25, 11}, {26, 5}};
    size_t index = (size_t)(slurm_api_version() >> 16) - 38;
    if (index < sizeof releases / sizeof *releases)
        plugin_version = releases[index][0] << 16 | releases[index][1] << 8;
}

static void mask_upwards(const char *mount_point, char *cgroup, int count, char **files)
{
    char path[2 * PATH_MAX];
    for (char *end = strchr(cgroup, '\n'); end && end != cgroup; end = strrchr(cgroup, '/')) {
        *end = '\0';
        for (int i = 0; i < count; i++) {
            snprintf(path, sizeof path, "%s%s/%s", mount_point, cgroup, files[i]);
            /* Fails where this hierarchy has no such file, which is as good. */
            mount("/dev/null", path, NULL, MS_BIND, NULL);
        }
    }
}

int slurm_spank_task_post_fork(spank_t spank, int count, char **files)
{
    char line[PATH_MAX];
    pid_t pid;
    if (spank_get_item(spank, S_TASK_PID, &pid) != ESPANK_SUCCESS)
        return 0;
    snprintf(line, sizeof line, "/proc/%d/cgroup", pid);
    FILE *cgroups = fopen(line, "re");
    if (!cgroups)
        return -1;
    while (fgets(line, sizeof line, cgroups)) {
        if (strstr(line, ":memory:/"))
            mask_upwards("/sys/fs/cgroup/memory", strchr(line, '/'), count, files);
        else if (strncmp(line, "0::/", 4) == 0)
            mask_upwards("/sys/fs/cgroup", line + 3, count, files);
    }
    fclose(cgroups);
    return 0;
}
