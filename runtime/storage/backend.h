/* What storage.c and the back ends share. */
#pragma once

#include "runtime/storage/storage.h"

#define SANDBOXES_NAME "sandboxes"
#define FROZEN_NAME "frozen"

/* How the sandboxes' folders are kept. The state folder records it. */
enum layout {
    LAYOUT_NONE,
    LAYOUT_FOLDERS,    /* PATH/sandboxes/ID are plain folders */
    LAYOUT_SUBVOLUMES, /* PATH/sandboxes/ID are subvolumes of the operator's own btrfs */
    LAYOUT_POOL,       /* PATH/pool/sandboxes/ID are subvolumes of a btrfs in PATH/pool.img */
    LAYOUT_COUNT
};

/* What a `struct storage *` really points to. */
struct storage_private {
    struct storage storage;
    enum layout layout;
    int qgroups_fd;    /* btrfs: the filesystem's qgroups in sysfs */
    int removed_fd;    /* btrfs: names the qgroups that are left to the sweep */
    int discarded_fd;  /* btrfs: see btrfs_discard.h */
    bool sees_changes; /* btrfs: this kernel tells whether a subvolume has changed */
};

static inline struct storage_private *storage_private_of(struct storage *storage)
{
    return CONTAINER_OF(storage, struct storage_private, storage);
}

extern const struct storage_backend storage_folders_backend;
extern const struct storage_backend storage_btrfs_backend;

/* Opens what else the btrfs back end needs. `root_fd` holds sandboxes/ and frozen/. */
int storage_btrfs_prepare(struct storage_private *self, int root_fd, struct err *err);
