#include "integrations/cli/remote.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "integrations/cli/program.h"
#include "integrations/remote/protocol.h"
#include "runtime/base/fd.h"
#include "runtime/config/paths.h"

#define GOODBYE_MS 200

_Noreturn static void become_remote(const char *path, const char *url, int fd, pid_t parent)
{
    /* Ctrl-C is for us alone, since we need the connection to pass it on. */
    setsid();
    struct err err;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        fd_arrange((int[]){fd, STDERR_FILENO, STDERR_FILENO}, 3) == 0) {
        program_exec(path, ARGV(path, url), &err);
        fprintf(stderr, "paddock: %s\n", err.message);
    }
    _exit(EXIT_FAILURE);
}

int remote_start(const char *url, int *out_fd, pid_t *out_pid, struct err *err)
{
    char path[PATH_MAX];
    int pair[2];
    if (paths_program(REMOTE_PROGRAM, path, err) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return err_from_errno(err, "run %s", path);
    OWNED_FD ours = pair[0];
    OWNED_FD theirs = pair[1];

    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid < 0)
        return err_from_errno(err, "run %s", path);
    if (pid == 0)
        become_remote(path, url, theirs, parent);
    *out_fd = fd_take(&ours);
    *out_pid = pid;
    return 0;
}

void remote_stop(pid_t pid)
{
    OWNED_FD pid_fd = pidfd_open(pid, 0);
    if (pid_fd >= 0)
        poll(&(struct pollfd){.fd = pid_fd, .events = POLLIN}, 1, GOODBYE_MS);
    kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}
