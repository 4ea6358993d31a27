/* Puts the programs of egress.h to work. */
#pragma once

#include "runtime/base/err.h"

/*
 * Attaches them to the cgroup v2 folder `cgroup_fd`, where they stay until that is removed. Each
 * takes the place of an earlier loader's in one step, and goes on with its map and ring.
 *
 * After a failure none is attached, since nobody could change what an earlier one allows.
 */
int egress_load(int cgroup_fd, int *out_map_fd, int *out_ring_fd, struct err *err);
