/* Telling that a subvolume has not changed, without a walk or a commit. In doubt, it has. */
#pragma once

#include "runtime/storage/storage.h"
#include "runtime/storage/subvolume.h"

/* Whether one is a snapshot of the other, and `live` has not been written to since. */
bool changes_none_since(int qgroups_fd, struct subvolume *live, const struct subvolume *frozen);

/* Whether the layers in `folder_fd` are missing, or as a first start leaves them. */
bool changes_none_ever(int folder_fd);

/*
 * Whether changes_none_since() sees writes on this kernel, which promises no such thing. It tries
 * that in `root_fd`, and notes a success there, so that each kernel is tried once.
 */
bool changes_are_visible(struct storage *storage, int root_fd);
