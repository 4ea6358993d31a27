/*
 * Where sandboxes keep their files: one folder each, whose content is the launcher's business.
 *
 * Only the launcher uses this. It opens the storage once, in a mount namespace of its own and under
 * the state folder's lock, and then forks. Its workers use their copies at the same time, but never
 * for the same sandbox. Any of them may be killed at any point while sandboxes live on, and the
 * folders' content is hostile.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/err.h"
#include "runtime/base/id.h"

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
    /* May take as long as a walk of the folder, which the sandbox may be changing. */
    int (*usage)(struct storage *, const struct sandbox_id *, uint64_t *out_bytes, struct err *);
    /* Safe to repeat. Nothing runs in the sandbox, but its mounts may not be gone yet. */
    int (*remove)(struct storage *, const struct sandbox_id *, struct err *);
    /* Housekeeping, asked for every few minutes: gives freed space back to the host. */
    int (*tidy)(struct storage *, struct err *);
};

struct storage {
    const struct storage_backend *backend;
    /* Holds the sandboxes' folders, named by id, and nothing else. */
    char *sandboxes_path;
    int sandboxes_fd;
    int host_fd; /* `path` */
    /* Why STORAGE_AUTO didn't give btrfs, and the fix; otherwise empty. */
    char fallback_reason[512];
};

/* Asking for another kind than the one that holds sandboxes is an error that changes nothing. */
int storage_open(const struct storage_options *options, struct storage **out, struct err *err);
/* A pool stays mounted until the mount namespace goes. */
void storage_free(struct storage *storage);

int storage_list(struct storage *storage, storage_visit *visit, void *context, struct err *err);
/* Puts all that sandboxes have written on the disk. */
int storage_flush(struct storage *storage, struct err *err);
int storage_space(struct storage *storage, struct storage_space *out_space, struct err *err);
