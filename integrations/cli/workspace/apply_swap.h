/*
 * Replaces one of the user's files, provided that it is the version which the caller expects. The
 * user's editor takes no lock, so the check that counts is made on what the swap has displaced.
 * Nothing is reached through a link, and at any moment the path has the old or the new version.
 */
#pragma once

#include "runtime/base/err.h"
#include "runtime/sync/version.h"

#define SWAP_PREFIX ".paddock-apply-"
#define SWAP_USUAL_MODE UINT32_MAX

/* A folder only ever comes from nothing or goes to nothing, and must be empty for that. */
struct swap {
    const char *path;
    struct sync_version from;
    struct sync_version to;
    uint64_t id; /* names its temporary files. It takes the next number too. */
    /* Or SWAP_USUAL_MODE: that of the file which it replaces, or else by the umask. */
    uint32_t mode;
};

/*
 * `content_fd` has the file's content or the link's target. Missing parents are made. ERR_CONFLICT
 * if the path isn't `from`. Messages don't repeat the path.
 */
int swap_run(int root_fd, const struct swap *swap, int content_fd, struct err *err);

/*
 * Tidies up after a swap_run() that may have been killed, whichever way round it went. An edit of
 * the user's that was displaced is put back, or else beside the path as NAME.paddock-saved-ID.
 */
int swap_recover(int root_fd, const struct swap *swap, struct err *err);

/* Copies that many bytes from an offset to where `to_fd` is. Returns -1 with errno set. */
int swap_copy(int from_fd, uint64_t offset, uint64_t length, int to_fd);
