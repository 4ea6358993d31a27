/*
 * A plan lists all that an image will hold. The fingerprint is the hash of the plan, and the image
 * is written from the plan, so the two can't disagree.
 */
#pragma once

#include <sys/stat.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

enum plan_kind {
    PLAN_FOLDER,
    PLAN_HOME,     /* a folder that belongs to PLAN_USER_ID */
    PLAN_FILE,     /* `data` is the content */
    PLAN_COPY,     /* the host's file of the same path, read only when writing; `data` dates it */
    PLAN_LINK,     /* `data` is the target */
    PLAN_WHITEOUT, /* hides the host's entry */
};

/* The uid and gid of the image's one ordinary account. */
#define PLAN_USER_ID 1000

struct plan_entry {
    char *path; /* as a sandbox sees it, less the first slash. "usr/..." is in the usr layer. */
    enum plan_kind kind;
    mode_t mode;
    struct span data; /* a NUL follows it */
    size_t sequence;
};

/* A zeroed plan is empty. As with a buf, a failed allocation is reported once, at the end. */
struct plan {
    struct plan_entry *entries;
    size_t count;
    size_t capacity;
    bool failed;
};

void plan_free(struct plan *plan);
#define OWNED_PLAN CLEANUP(plan_free) struct plan

/* Copies `path` and `data`. An entry replaces any earlier one with its path. */
void plan_add(struct plan *plan, enum plan_kind kind, const char *path, mode_t mode,
              struct span data);
void plan_add_folder(struct plan *plan, const char *path, mode_t mode);
void plan_add_file(struct plan *plan, const char *path, mode_t mode, const struct buf *content);

/* The last entry with that path, or NULL. It lasts until the next is added. */
const struct plan_entry *plan_find(const struct plan *plan, const char *path);
bool plan_has(const struct plan *plan, const char *path, enum plan_kind kind);

/* Puts parents before their children and drops what was replaced. All below need this first. */
int plan_finish(struct plan *plan, struct err *err);

/* The hash tells hosts apart; it does not stand up to an attacker. */
uint64_t plan_hash(const struct plan *plan, uint64_t seed);
uint64_t plan_hash_bytes(uint64_t hash, struct span bytes);
/* Adds a file's size and time of change, if it exists. `flags` are fstatat()'s. */
uint64_t plan_hash_date(uint64_t hash, int dir_fd, const char *path, int flags);

/* Makes root/ and usr/ in the empty folder `image_fd`. `host_fd` is the host's root. */
int plan_write(const struct plan *plan, int host_fd, bool rootless, int image_fd, struct err *err);
