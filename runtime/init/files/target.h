/* The file that a change is aimed at: the end of any links, in a folder that is locked. */
#pragma once

#include <limits.h>

#include "runtime/init/files/path.h"

/* Start with TARGET_NONE. */
struct target {
    const char *path; /* as the caller gave it */
    int folder_fd;
    int lock_fd;
    char name[NAME_MAX + 1];
    bool replaces_link; /* if the name is one, rather than write through it */
    bool exists;
    struct stat status;
};

#define TARGET_NONE ((struct target){.folder_fd = -1, .lock_fd = -1})

/*
 * Fails unless `path` is a regular file that may be written. With `create` it may be missing too,
 * and its parents are made. Other file jobs that change this folder wait until target_close(),
 * and fail if their `deadline_ms` comes first.
 */
int target_open(struct target *target, const char *path, bool create, int64_t deadline_ms,
                struct err *err);
/* The same for one name in a folder, which is made. A link of that name is not followed. */
int target_open_in(struct target *target, const char *folder, const char *name, const char *path,
                   int64_t deadline_ms, struct err *err);
/* Only the folder, with O_PATH. */
int target_open_folder(const char *path, int *out_fd, struct err *err);

/* Lets other changes go first during a long wait. Locking again takes a new look at the file. */
void target_unlock(struct target *target);
int target_lock(struct target *target, int64_t deadline_ms, struct err *err);

void target_close(struct target *target);
#define OWNED_TARGET CLEANUP(target_close) struct target
