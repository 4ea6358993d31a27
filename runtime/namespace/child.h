/* Children that are held by a pidfd, and report over a socket how far they came. */
#pragma once

#include <sys/types.h>

#include "runtime/base/err.h"

struct child {
    pid_t pid;
    int pidfd;
    int socket_fd;
};

#define CHILD_NONE ((struct child){.pidfd = -1, .socket_fd = -1})

/* Runs in the child. When it returns, the child exits, and reports `err` if it failed. */
typedef int child_main(int socket_fd, void *context, struct err *err);

/* `flags` are clone()'s. With CLONE_PARENT the supervisor reaps it; otherwise the caller must. */
int child_start(unsigned long flags, child_main *function, void *context, struct child *out_child,
                struct err *err);

/* Closes the descriptors. A child that waits in child_hold() then exits. */
void child_release(struct child *child);
#define OWNED_CHILD CLEANUP(child_release) struct child
/* For one of our own, or none: kills, reaps and releases it. */
void child_kill(struct child *child);

/* Tells the other side that a stage is done, and its outcome. */
void child_signal(int socket_fd, uint8_t value);
/* Returns the value of the other side's signal. Fails with its error, or if it went away. */
int child_await(int socket_fd, struct err *err);
/* The same, for a signal with descriptors. Places for which none came get -1. */
int child_signal_fds(int socket_fd, const int *fds, size_t fd_count, struct err *err);
int child_await_fds(int socket_fd, int *out_fds, size_t fd_count, struct err *err);
/* Waits for the child to exec. */
int child_await_exec(int socket_fd, struct err *err);
/* In the child: waits until it is released. */
void child_hold(int socket_fd);
/* In the child: reports `err`, and exits. */
_Noreturn void child_fail(int socket_fd, const struct err *err);
