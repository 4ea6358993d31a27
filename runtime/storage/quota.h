/*
 * btrfs quota groups. `fs_fd` is any folder of the filesystem. A subvolume's own qgroup has the
 * subvolume's id; the same calls serve a qgroup of a higher level.
 */
#pragma once

#include "runtime/base/err.h"

/* Switches on simple quotas or, before Linux 6.7, classic ones. For a new filesystem only. */
int quota_enable(int fs_fd, struct err *err);

/* Opens the filesystem's qgroups in sysfs. ERR_UNSUPPORTED unless it is btrfs with quotas on. */
int quota_open(int fs_fd, int *out_qgroups_fd, struct err *err);

int quota_set_limit(int fs_fd, uint64_t qgroup, uint64_t bytes, struct err *err);

/* Counts writes at once, and deletions from the filesystem's next commit. */
int quota_usage(int qgroups_fd, uint64_t qgroup, uint64_t *out_bytes, struct err *err);

/* It is no error if it is gone. While it still counts something, `err->errnum` is EBUSY. */
int quota_destroy(int fs_fd, uint64_t qgroup, struct err *err);
