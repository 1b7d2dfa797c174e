/* Hands a process to a job's extern step, with the request that pam_slurm_adopt sends. */
#include "workload.h"

#include <dlfcn.h>
#include <glob.h>
#include <unistd.h>

#define EXTERN_STEP 0xfffffffcu
#define NO_COMPONENT 0xfffffffeu
enum { API_OF_24_11 = 42 };

/* These calls are private to Slurm, so they are in no header and not in libslurm. */
static void *private_library(void)
{
    glob_t found;
    CHECK(glob("/usr/{lib/*,lib,lib64,local/lib}/slurm*/libslurmfull.so", GLOB_BRACE, NULL, &found) == 0);
    void *library = dlopen(found.gl_pathv[0], RTLD_LAZY | RTLD_GLOBAL);
    globfree(&found);
    CHECK(library != NULL);
    return library;
}

void adopt(char **arguments)
{
    CHECK(arguments[0] && arguments[1] && arguments[2] && arguments[3]);
    void *library = private_library();
    void (*initialise)(const char *) = dlsym(library, "slurm_init");
    long (*api_version)(void) = dlsym(library, "slurm_api_version");
    int (*connect_step)(const char *, const char *, void *, uint16_t *) = dlsym(library, "stepd_connect");
    int (*add_pid)(int, uint16_t, pid_t) = dlsym(library, "stepd_add_extern_pid");
    CHECK(initialise && api_version && connect_step && add_pid);

    /* slurm_step_id_t, which from 24.11 starts with a 64-bit id that may be 0. */
    _Alignas(8) uint32_t step_id[6] = {0, 0, (uint32_t)number(arguments[2]), NO_COMPONENT, EXTERN_STEP};
    uint16_t protocol;
    initialise(NULL);
    int fd = connect_step(arguments[0], arguments[1], step_id + (api_version() >> 16 < API_OF_24_11 ? 2 : 0), &protocol);
    CHECK(fd >= 0);
    CHECK(add_pid(fd, protocol, (pid_t)number(arguments[3])) == 0);
    _exit(0);
}
