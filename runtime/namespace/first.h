/* What a sandbox's first process does alike on the host and in a VM, before it becomes PID 1. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "runtime/base/err.h"

#define FIRST_TERMINAL_GROUP 5

struct first_dev {
    bool binds;          /* the host's devices, for whoever may not make its own */
    uint64_t size_bytes; /* of /dev/shm; 0 for half of the RAM */
    gid_t terminal_group;
};

/* Mounts and fills "dev" in the working folder. The umask must be 0. */
int first_mount_dev(const struct first_dev *dev, struct err *err);

/*
 * Runs a program as `name`, with `fds[i]` as descriptor `i`, but for /dev/null as the first three.
 * The last two close as it starts: the socket of child.h, and the program. It returns only upon a
 * failure that it has not reported there.
 */
int first_exec(const char *name, int *fds, size_t fd_count, struct err *err);
