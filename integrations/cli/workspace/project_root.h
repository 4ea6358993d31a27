/* Which folder a name means, and whether it may be a project. */
#pragma once

#include <limits.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* Appends the folders that hold Paddock's own state, secrets and config, each with a NUL. */
void project_root_list_paddocks(struct buf *out_paths);

/* Gives its absolute path, with no links, and opens it. */
int project_root_open(const char *folder, char out_path[static PATH_MAX], int *out_fd,
                      struct err *err);
