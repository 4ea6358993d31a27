/*
 * What a project's path holds at one time, as far as a pull or an apply cares: like git, its
 * content and whether it can be run, but no other mode, no owner and no time.
 *
 * This folder is what the client and the job in the sandbox share: see docs/workspaces.md.
 */
#pragma once

#include "runtime/base/buf.h"

#define SYNC_PATH_MAX 4096 /* with its NUL */

enum sync_kind {
    SYNC_NONE = 0,
    SYNC_FILE = 1,
    SYNC_PROGRAM = 2, /* a file that its owner may run */
    SYNC_LINK = 3,    /* its content is its target */
    SYNC_FOLDER = 4,  /* it has no content. Only an empty one is ever listed by itself */
    SYNC_OTHER = 5,   /* a FIFO, a device, or a path that leads through a file or a link */
    SYNC_KIND_COUNT
};

/* XXH3-128. Nothing relies on it against forgery: a sandbox can write any content anyway. */
struct sync_hash {
    uint8_t bytes[16];
};

/* A zeroed one is nothing. Without content, size and hash are zero. */
struct sync_version {
    uint8_t kind;
    uint64_t size;
    struct sync_hash hash;
};

static inline bool sync_version_equal(const struct sync_version *a, const struct sync_version *b)
{
    return a->kind == b->kind && a->size == b->size &&
           memcmp(&a->hash, &b->hash, sizeof(a->hash)) == 0;
}

static inline bool sync_kind_is_file(uint8_t kind)
{
    return kind == SYNC_FILE || kind == SYNC_PROGRAM;
}

struct sync_version sync_version_of(enum sync_kind kind, struct span content);

/* These return -1 with errno set. */

/* Reads a file from its start, whatever its offset is. */
int sync_version_of_fd(int fd, struct sync_version *out);
/* What `path` is below `root_fd`, by no link. Nothing there is no error. */
int sync_version_at(int root_fd, const char *path, struct sync_version *out);

/* For content that comes in pieces. NULL if memory ran out. */
struct sync_hasher *sync_hasher_new(void);
void sync_hasher_add(struct sync_hasher *hasher, struct span piece);
/* It can then be used again. */
struct sync_version sync_hasher_finish(struct sync_hasher *hasher, enum sync_kind kind);
void sync_hasher_free(struct sync_hasher **hasher);
#define OWNED_HASHER CLEANUP(sync_hasher_free) struct sync_hasher

/* Relative, not too long, and with no empty part, "." or "..". Any other byte may be in it. */
bool sync_path_is_plain(const char *path);
/* Whether a part of it is ".git", in any case. */
bool sync_path_is_gits(const char *path);
/* openat2() below `root_fd`, by no link at all, close-on-exec. Returns -1 with errno set. */
int sync_path_open(int root_fd, const char *path, int flags, unsigned mode);
