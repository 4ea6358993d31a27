/*
 * btrfs quota groups. `fs_fd` is any folder of the filesystem. A subvolume's own qgroup has the
 * subvolume's id; the same calls serve a qgroup of a higher level.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

#define QUOTA_LEVEL_SHIFT 48

/* Switches on simple quotas or, before Linux 6.7, classic ones. For a new filesystem only. */
int quota_enable(int fs_fd, struct err *err);

/* Opens the filesystem's qgroups in sysfs. ERR_UNSUPPORTED unless it is btrfs with quotas on. */
int quota_open(int fs_fd, int *out_qgroups_fd, struct err *err);
bool quota_is_simple(int qgroups_fd);

/* Both are safe to repeat. */
int quota_create(int fs_fd, uint64_t qgroup, struct err *err);
int quota_assign(int fs_fd, uint64_t member, uint64_t parent, struct err *err);

/* Appends the qgroups that are directly in `parent`, as uint64_t. */
int quota_list_members(int fs_fd, uint64_t parent, struct buf *out_members, struct err *err);

int quota_set_limit(int fs_fd, uint64_t qgroup, uint64_t bytes, struct err *err);

/* `counter` is a file in the qgroup's folder in sysfs. */
int quota_read(int qgroups_fd, uint64_t qgroup, const char *counter, uint64_t *out_value,
               struct err *err);

/* Counts writes at once, and deletions from the filesystem's next commit. */
int quota_usage(int qgroups_fd, uint64_t qgroup, uint64_t *out_bytes, struct err *err);

/*
 * Classic qgroups can lose count when a snapshot joins a parent, and the kernel then stops counting
 * for the whole filesystem. If that has happened, this counts all again, and waits for it.
 */
int quota_recount(int fs_fd, struct err *err);

/* It is no error if it is gone. While it has members or counts something, `errnum` is EBUSY. */
int quota_destroy(int fs_fd, uint64_t qgroup, struct err *err);
