/* The file that takes the stderr of a daemon that was started on demand. */
#pragma once

#include <sys/types.h>

#include "runtime/base/buf.h"
#include "runtime/config/paths.h"

/* Opens it for appending and reading. Makes it and the state folder if they are missing. */
int daemon_log_open(const struct paths *paths, int *out_fd, struct err *err);

/* If it has passed 1 MiB, moves its newest part to paddock.log.old and empties it. */
void daemon_log_trim(const struct paths *paths);

/* Appends the last few lines that were written from `start` on, without the final newline. */
void daemon_log_tail(int log_fd, off_t start, struct buf *out);
