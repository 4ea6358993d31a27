/*
 * Removing a subvolume evicts each of its inodes from memory, which can take seconds, and the
 * folder around it is locked meanwhile. So a sandbox's is first moved to a folder of its own,
 * discarded/SUBVOLUME/, where that holds up nobody.
 */
#pragma once

#include "runtime/storage/storage.h"

#define DISCARDED_NAME "discarded"

/* Takes `name` out of `dir_fd` quickly, if it is there. Where it can't be moved, it is removed. */
int discard_move(struct storage *storage, int dir_fd, const char *name, struct err *err);

/* These remove what has been moved: that of one holder's qgroup, or all. */
int discard_finish(struct storage *storage, uint64_t qgroup, struct err *err);
int discard_finish_all(struct storage *storage, struct err *err);
