/* What in the project differs from its base: see link_changes() for what is left out. */
#pragma once

#include "runtime/init/files/sync/bases.h"

/* Start with a zeroed one. */
struct changes {
    struct buf items; /* struct sync_change, in order, each of which owns its path */
    uint64_t ignored_count;
};

void changes_free(struct changes *changes);
#define OWNED_CHANGES CLEANUP(changes_free) struct changes

static inline size_t changes_count(const struct changes *changes)
{
    return changes->items.length / sizeof(struct sync_change);
}

static inline const struct sync_change *changes_at(const struct changes *changes, size_t index)
{
    return (const struct sync_change *)changes->items.data + index;
}

/* `root_fd` is negative if the project's folder is gone. It fails once it is past the deadline. */
int changes_find(int root_fd, struct bases *bases, int64_t deadline_ms, struct changes *out,
                 struct err *err);
