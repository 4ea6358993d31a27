#include "runtime/namespace/child.h"

#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"

int child_start(unsigned long flags, child_main *function, void *context, struct child *out_child,
                struct err *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return err_from_errno(err, "create a socket pair");
    OWNED_FD ours = pair[0];
    OWNED_FD theirs = pair[1];

    /* The third argument receives the pidfd on x86-64 and on arm64. */
    int pidfd = -1;
    pid_t pid = (pid_t)syscall(SYS_clone, flags | CLONE_PIDFD | SIGCHLD, NULL, &pidfd, NULL, NULL);
    if (pid < 0)
        return err_from_errno(err, "start a process");
    if (pid == 0) {
        fd_close(&ours);
        if (function(theirs, context, err) < 0)
            child_fail(theirs, err);
        _exit(EXIT_SUCCESS);
    }

    *out_child = (struct child){.pid = pid, .pidfd = pidfd, .socket_fd = fd_take(&ours)};
    return 0;
}

void child_release(struct child *child)
{
    fd_close(&child->pidfd);
    fd_close(&child->socket_fd);
}

void child_kill(struct child *child)
{
    if (child->pidfd >= 0 && kill(child->pid, SIGKILL) == 0)
        waitpid(child->pid, NULL, 0);
    child_release(child);
}

void child_signal(int socket_fd, uint8_t value)
{
    fd_send(socket_fd, span_of(&value, 1), NULL, 0);
}

int child_signal_fds(int socket_fd, const int *fds, size_t fd_count, struct err *err)
{
    if (fd_send(socket_fd, span_of("", 1), fds, fd_count) < 0)
        return err_from_errno(err, "pass descriptors on");
    return 0;
}

#define GONE 256

/* A signal's value, GONE, or -1. */
static int receive(int socket_fd, int *out_fds, size_t fd_count, struct err *err)
{
    union {
        uint8_t value;
        struct err err;
    } message;
    ssize_t length = fd_receive(socket_fd, &message, sizeof(message), out_fds, fd_count);
    if (length < 0)
        return err_from_errno(err, "hear from a child process");
    if (length != sizeof(message.err))
        return length > 0 ? message.value : GONE;
    *err = message.err;
    err->message[ERR_MESSAGE_MAX - 1] = '\0'; /* a file server has read what a guest wrote */
    return -1;
}

int child_await(int socket_fd, struct err *err)
{
    return child_await_fds(socket_fd, NULL, 0, err);
}

int child_await_fds(int socket_fd, int *out_fds, size_t fd_count, struct err *err)
{
    int value = receive(socket_fd, out_fds, fd_count, err);
    return value == GONE ? err_set(err, ERR_INTERNAL, "a child process died") : value;
}

int child_await_exec(int socket_fd, struct err *err)
{
    return receive(socket_fd, NULL, 0, err) < 0 ? -1 : 0;
}

void child_hold(int socket_fd)
{
    struct err ignored;
    receive(socket_fd, NULL, 0, &ignored);
}

void child_fail(int socket_fd, const struct err *err)
{
    fd_send(socket_fd, span_of(err, sizeof(*err)), NULL, 0);
    _exit(EXIT_FAILURE);
}
