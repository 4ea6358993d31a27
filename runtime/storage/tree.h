/*
 * Walks of folders whose content is hostile: of any depth, full of links, and changing meanwhile.
 * Each runs in a short-lived child that can see nothing but that folder. Neither follows a link or
 * enters a mount, at `name` or below it. If `name` has several parts, all but the last are trusted.
 */
#pragma once

#include "runtime/base/err.h"

/* Removes `name` and all below it. It is no error if it is missing. */
int tree_remove(int dir_fd, const char *name, struct err *err);

/*
 * The disk space that `name` and all below it take. A file's links share its size equally, and
 * no file is free. A missing `name` is ERR_NOT_FOUND.
 */
int tree_measure(int dir_fd, const char *name, uint64_t *out_bytes, struct err *err);
