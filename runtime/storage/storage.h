/*
 * Where sandboxes keep their files: one folder each, whose content is the launcher's business.
 *
 * Only the launcher uses this. It opens the storage once, in a mount namespace of its own and under
 * the state folder's lock, and then forks. Its workers use their copies at the same time, but never
 * two of freeze, thaw, drop and remove for the same holder, and never on a tree that is being
 * dropped. Any of them may be killed at any point while sandboxes live on, and the
 * folders' content is hostile.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"
#include "runtime/storage/frozen_id.h"

enum storage_kind {
    /* The kind that the state folder has. For a new or empty one, btrfs if it can be had. */
    STORAGE_AUTO = 0,
    STORAGE_BTRFS = 1,
    STORAGE_FOLDERS = 2,
};

struct storage_options {
    enum storage_kind kind;
    const char *path; /* absolute: a folder that exists, with mode 0700, and is storage's alone */
    bool rootless;    /* root only in a user namespace */
    uint64_t pool_mb; /* the size of the btrfs pool; 0 for most of the disk's free space */
};

struct storage_space {
    uint64_t pool_free_bytes; /* what sandboxes may still take */
    uint64_t host_free_bytes; /* on the filesystem that holds `path` */
};

#define STORAGE_NO_LIMIT UINT64_MAX

/* A layer that only a sandbox with containers has. It is a plain tree, and no overlay's upper. */
#define STORAGE_CONTAINERS "containers"

struct storage;
typedef void storage_visit(const struct sandbox_id *id, void *context);

struct storage_backend {
    enum storage_kind kind;
    bool enforces_limit; /* if not, set_limit does nothing, and the daemon watches usage */

    /* Makes the sandbox's folder, empty and with mode 0700, unless it exists. */
    int (*create)(struct storage *, const struct sandbox_id *, struct err *);
    /*
     * The limit may be below the usage. Mounting an overlay writes to its work folder, and at the
     * limit it silently comes up read-only: set STORAGE_NO_LIMIT until it is mounted.
     */
    int (*set_limit)(struct storage *, const struct sandbox_id *, uint64_t bytes, struct err *);
    /*
     * What the limit counts: the sandbox's folder and its frozen trees. What a folder has in common
     * with the latest of them counts once. On btrfs, data counts for the holder that first wrote
     * it, for as long as anyone has it; but if `freezes_slowly`, for each that has it. May take as
     * long as `measure`.
     */
    int (*usage)(struct storage *, const struct sandbox_id *, uint64_t *out_bytes, struct err *);
    /* The size of the folder alone, shared or not, by a walk while the sandbox may change it. */
    int (*measure)(struct storage *, const struct sandbox_id *, uint64_t *out_bytes, struct err *);
    /*
     * Removes the folder and the frozen trees, whichever it has. Safe to repeat. Nothing runs in
     * the sandbox, but its mounts may not be gone yet.
     */
    int (*remove)(struct storage *, const struct sandbox_id *, struct err *);

    /*
     * Frozen trees. Each of these takes effect whole or not at all, also if the worker is killed,
     * and works in a sandbox that is at its limit. A target that exists is a leftover, and is
     * replaced. On btrfs, a new tree is on the disk at once, and a thaw only after a flush.
     * Contents, modes, owners, times, links and extended attributes are all kept.
     */

    /*
     * Copies the layers of the target's holder, which may be running. `previous` is what they were
     * last frozen to or thawed from. If they are surely the same still, it makes nothing, quickly.
     */
    int (*freeze)(struct storage *, const struct frozen_id *target, uint32_t previous,
                  bool *out_made, struct err *);
    /* Gives another holder, which need not have a folder, a tree with the same content. */
    int (*share)(struct storage *, const struct frozen_id *source, const struct frozen_id *target,
                 struct err *);
    /* Replaces or makes the folder of the tree's holder, in which nothing runs. */
    int (*thaw)(struct storage *, const struct frozen_id *source, struct err *);
    /* Safe to repeat. */
    int (*drop)(struct storage *, const struct frozen_id *tree, struct err *);
    /* Waits, for some seconds at most, until `usage` has stopped counting what was dropped. */
    int (*reclaim)(struct storage *, const struct sandbox_id *, struct err *);
    /*
     * Optional. Appends, as sorted uint64_t, the numbers of all inodes that may differ between two
     * trees, and of all folders above those. Any other number is the same file in both, or the same
     * folder with all that is below it. ERR_UNSUPPORTED if it can't tell.
     */
    int (*list_touched)(struct storage *, const struct frozen_id *, const struct frozen_id *,
                        struct buf *out_inodes, struct err *);

    /* Housekeeping, asked for now and then: gives freed space back to the host. */
    int (*tidy)(struct storage *, struct err *);
};

struct storage {
    const struct storage_backend *backend;
    /* Holds the sandboxes' folders, named by id, and nothing else. */
    char *sandboxes_path;
    int sandboxes_fd;
    /* Holds a folder for each holder, and there each tree is named by its serial, in decimal. A
     * tree has the layers that a sandbox's folder has. Other names there are the back end's. */
    char *frozen_path;
    int frozen_fd;
    int host_fd; /* `path` */
    /* Why STORAGE_AUTO didn't give btrfs, and the fix; otherwise empty. */
    char fallback_reason[512];
    bool freezes_slowly; /* btrfs with classic qgroups, where a snapshot may take seconds */
};

/*
 * Asking for another kind than the one that holds sandboxes is an error that changes nothing. Its
 * `errnum` is ENOSPC without room on the disk, and ESTALE for a pool that doesn't mount, perhaps
 * because it has failed and sandboxes still hold it.
 */
int storage_open(const struct storage_options *options, struct storage **out, struct err *err);
/* A pool stays mounted until the mount namespace goes. */
void storage_free(struct storage *storage);
/* Whether it is a pool that takes no more writes. If so, the second frees and unmounts it. */
bool storage_has_failed(struct storage *storage);
void storage_abandon(struct storage *storage, const struct storage_options *options);

/* Visits each id that has a folder or frozen trees, once. */
int storage_list(struct storage *storage, storage_visit *visit, void *context, struct err *err);
/* Appends the serials of the holder's trees, as uint32_t. */
int storage_list_frozen(struct storage *storage, const struct sandbox_id *holder,
                        struct buf *out_serials, struct err *err);
/* Puts all that sandboxes have written on the disk. */
int storage_flush(struct storage *storage, struct err *err);
/* To be called often, since it also tends the room that is set aside for a pool. */
int storage_space(struct storage *storage, struct storage_space *out_space, struct err *err);
