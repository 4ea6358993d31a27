/*
 * The pool: a btrfs of our own, with quotas on, in a sparse file in the storage folder. `host_fd`
 * is that folder, and `options->path` its path.
 */
#pragma once

#include "runtime/storage/storage.h"

#define POOL_FILE_NAME "pool.img"
#define POOL_MOUNT_NAME "pool"

/* ERR_UNSUPPORTED, with the fix, if this host lacks something that a new pool needs. */
int pool_probe(struct err *err);

bool pool_exists(int host_fd);

/*
 * Mounts the pool for as long as the mount namespace lasts, and opens its root. It makes the pool
 * if there is none, and grows one that is smaller than `options->pool_mb`. A new pool has its name
 * only once it has been mounted with success.
 */
int pool_open(int host_fd, const struct storage_options *options, int *out_fd, struct err *err);

void pool_unmount(const struct storage_options *options);
/* Unmounts and deletes it, if there is one. */
int pool_destroy(int host_fd, const struct storage_options *options, struct err *err);

/* Turns the pool's free space back into holes in its file. `fs_fd` is any folder in the pool. */
int pool_trim(int fs_fd, struct err *err);

/*
 * Even deleting from a pool writes to holes in its file. So while the disk has room, some is set
 * aside, and it is given back once the disk is full. Returns whether there is enough to work with.
 */
bool pool_tend_reserve(int host_fd);

/* What has been written to the pool, and has yet to take room on the disk. */
uint64_t pool_unwritten_bytes(int qgroups_fd);
