/* Privilege is given up in two stages: by init as it starts, and by each keeper. */
#pragma once

#include <stdbool.h>

#include "runtime/base/err.h"

/*
 * Leaves init with the capabilities of jobs and CAP_SYS_ADMIN, under the sandbox's seccomp filter,
 * and out of reach of ptrace and /proc. It keeps its groups, which may be what lets it start
 * keepers in their cgroup. no_new_privs stays off, so that sudo and su work.
 */
int privileges_drop_for_init(bool nests, struct err *err);

/* Leaves a keeper with what a job that runs as root has. In a nest, that is every capability there.
 */
int privileges_drop_for_keeper(bool nests, struct err *err);

/* When memory runs short, the kernel then takes it before init and the host's own processes. */
void privileges_yield_memory(void);
