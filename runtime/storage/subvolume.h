/* btrfs subvolumes and transactions. `fs_fd` is any folder of the filesystem. */
#pragma once

#include <linux/btrfs.h>
#include <stdbool.h>

#include "runtime/base/err.h"

#define SUBVOLUME_NO_QGROUP 0

struct subvolume {
    int fd;
    struct btrfs_ioctl_get_subvol_info_args info;
};

/* ERR_NOT_FOUND if there is nothing of that name, and ERR_CONFLICT if it is a plain folder. */
int subvolume_open(int dir_fd, const char *name, struct subvolume *out, struct err *err);
/* Reads `info` again. */
int subvolume_refresh(struct subvolume *subvolume, struct err *err);
void subvolume_close(struct subvolume *subvolume);
#define OWNED_SUBVOLUME CLEANUP(subvolume_close) struct subvolume

bool subvolume_is_snapshot_of(const struct subvolume *child, const struct subvolume *parent);

/* What these make is in `qgroup` from birth. If the name is taken, `err->errnum` is EEXIST. */

/* Empty, with mode 0700. */
int subvolume_create(int dir_fd, const char *name, uint64_t qgroup, struct err *err);
/* Writes out the source's dirty pages, and commits the filesystem. */
int subvolume_snapshot(const struct subvolume *source, int dir_fd, const char *name,
                       uint64_t qgroup, bool read_only, struct err *err);

/* Only unlinks it: the kernel's cleaner frees it later. Takes a plain folder, or nothing, too. */
int subvolume_remove(int dir_fd, const char *name, struct err *err);

enum subvolume_state {
    SUBVOLUME_PRESENT,
    SUBVOLUME_REMOVED,
    SUBVOLUME_FREED
};

int subvolume_state(int fs_fd, uint64_t id, enum subvolume_state *out_state, struct err *err);

/* Commits the filesystem and wakes its cleaner. Unlike a sync, it waits for nobody's dirty pages.
 */
int subvolume_commit(int fs_fd, struct err *err);
