/*
 * Keeps paddock-gateway running. Its two sockets listen in the supervisor, so that callers wait
 * while it is started again. If it can't start they are closed, which resets those who wait and
 * refuses those who come later.
 */
#pragma once

#include "runtime/gateway/protocol.h"
#include "runtime/launcher/service.h"

struct gateway {
    struct service service;
    int state_fd;
    int sandboxes_fd; /* GATEWAY_FD_SANDBOXES, for the workers */
    int fds[GATEWAY_FD_COUNT];
};

/* Makes its folders and its sockets. The other `fds` are left absent, for the caller to fill in. */
int gateway_open(struct gateway *gateway, int state_fd, int run_fd, bool rootless, struct err *err);

/* As service_tend() and service_reap(). */
int64_t gateway_tend(struct gateway *gateway);
void gateway_reap(struct gateway *gateway, pid_t pid, int wait_status);

/* Closes this process's copies of the sockets. No gateway is started from it after that. */
void gateway_close_sockets(struct gateway *gateway);
/* Returns once it is gone. */
void gateway_stop(struct gateway *gateway);
void gateway_remove_sockets(const struct gateway *gateway, int run_fd);

/* A connection to its control socket. ERR_UNSUPPORTED if it can't start. */
int gateway_connect(const struct gateway *gateway, int *out_fd, struct err *err);
