/*
 * Changing a tree that commands may be changing too, by no link. These return -1 with errno set,
 * and take plain paths below `root_fd`.
 */
#pragma once

#include <sys/stat.h>

#include "runtime/sync/version.h"

/* Whether that error comes from what is in the tree, and not from a lack of something. */
bool tree_is_obstacle(int errnum);

/* Changes whenever the file may have. It is never 0. */
uint64_t tree_stamp(const struct stat *status);

const char *tree_name_of(const char *path);
/* Returns the folder that `path` is in, having made it if need be. */
int tree_open_parent(int root_fd, const char *path);

/* Removes a file, a link or an empty folder. Nothing there is no error. */
int tree_remove(int root_fd, const char *path);

/*
 * Moves a file or a link to `path`. It takes the owner of what it replaces, or else its folder's,
 * and a replaced file's permissions but for those to run it. `out_status` is its own afterwards.
 */
int tree_move_in(int from_fd, const char *from_name, int root_fd, const char *path,
                 struct stat *out_status);
