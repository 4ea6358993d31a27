/* Starts and ends paddock-remote, which integrations/remote/protocol.h describes. */
#pragma once

#include <sys/types.h>

#include "runtime/base/err.h"

/* `out_fd` is a non-blocking socket to it. It ends with us at the latest. */
int remote_start(const char *url, int *out_fd, pid_t *out_pid, struct err *err);

/* After its socket is closed: gives it a moment to tell the server, and reaps it. */
void remote_stop(pid_t pid);
