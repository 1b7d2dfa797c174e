/* Stands in for a container's starter, once a test has installed a setuid copy of this program. */
#include "workload.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/*
 * "exec" becomes the command, and "fork" waits for it. "stay" waits too, and keeps root as its own
 * saved user, so that the caller may signal it but not read its limits.
 */
void starter(char **arguments)
{
    CHECK(arguments[0] && arguments[1]);
    const char *mode = arguments[0];
    uid_t user = getuid();
    int status;
    CHECK(geteuid() != user);
    CHECK(setresuid(user, user, strcmp(mode, "stay") == 0 ? 0 : user) == 0);
    if (strcmp(mode, "exec") == 0 || forked()) {
        CHECK(setresuid(user, user, user) == 0);
        execvp(arguments[1], arguments + 1);
        fail("exec", __FILE__, __LINE__);
    }
    CHECK(wait(&status) > 0);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}
