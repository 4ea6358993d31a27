/* Git's index, as far as it takes to tell whether two have the same staged. */
#pragma once

#include "runtime/base/buf.h"

/*
 * Appends each entry's mode, object, stage and path, but not what `git status` refreshes. Returns
 * -1 for anything but an index of version 2 to 4, or none. A sandbox's may be anything, so the
 * host's git never gets it.
 */
int index_list_staged(struct span index, size_t oid_bytes, size_t max_bytes, struct buf *out);
