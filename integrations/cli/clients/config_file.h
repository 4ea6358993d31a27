/* Another program's config on disk, which that program may be writing too. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* Start with a zeroed one. */
struct config_file {
    char path[PATH_MAX]; /* with no links, so that a link to it stays one */
    struct stat status;  /* zeroed if there is none yet */
    struct buf text;     /* as it was read */
};

void config_file_free(struct config_file *file);
#define OWNED_CONFIG_FILE CLEANUP(config_file_free) struct config_file

/*
 * One that is missing is empty. `inside` is a folder that links may not lead out of, or NULL: a
 * project's files are whatever its authors committed.
 */
int config_file_read(struct config_file *file, const char *path, const char *inside,
                     struct err *err);

/*
 * Replaces it in one step, with its owner and mode; a new one gets `mode`. ERR_CONFLICT if it has
 * changed since it was read.
 */
int config_file_write(const struct config_file *file, struct span text, mode_t mode,
                      struct err *err);
