/* One file's change, in the form that `git diff` gives and `git apply` takes. */
#pragma once

#include "runtime/base/err.h"
#include "runtime/sync/version.h"

struct patch {
    const char *path;
    uint8_t old_kind; /* a file, a link or nothing */
    uint8_t new_kind;
    struct span old;
    struct span new;
};

bool patch_is_binary(const struct patch *patch);

/*
 * Content is appended as it is. That of a binary file needs git's names for it, and so is only
 * there if `git_folder` says where to run git, and there is one.
 */
int patch_append(struct buf *out, const struct patch *patch, const char *git_folder,
                 struct err *err);

void patch_count_lines(const struct patch *patch, size_t *out_added, size_t *out_deleted);
