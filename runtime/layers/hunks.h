/* The hunks of a unified diff, by libgit2. It brings many libraries, so it is loaded on demand. */
#pragma once

#include "runtime/layers/reply.h"

/* While the host's files are still in reach. */
int hunks_load(struct err *err);
int hunks_write(struct reply *reply, struct span old, struct span new, struct err *err);
