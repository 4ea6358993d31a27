/* The walks themselves, which tree.c runs in confinement. `top_fd` may be an O_PATH descriptor. */
#pragma once

#include "runtime/base/err.h"

/* Changes a folder's mode if that is in the way of emptying it. Returns -1 with errno set. */
int tree_walk_make_writable(int dir_fd, const char *name);

/* Removes all that is below `top_fd`. */
int tree_walk_empty(int top_fd, struct err *err);

/* Adds the space taken by all that is below `top_fd` to `*bytes`. */
int tree_walk_measure(int top_fd, uint64_t *bytes, struct err *err);

/* What an inode counts as. If empty files were free, a sandbox could take all the host's inodes. */
uint64_t tree_walk_cost(uint64_t blocks);
