/*
 * git's rules for ignoring files, for a walk from the top down. The job in a sandbox has no git and
 * no library to ask, and must come to the same answers as the client. The texts may be hostile.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

#define IGNORE_FILE_NAME ".gitignore"
#define IGNORE_FILE_MAX_BYTES MIB

/* A stack of files of rules. A zeroed one ignores nothing. */
struct ignore {
    struct buf levels;
};

void ignore_free(struct ignore *ignore);
#define OWNED_IGNORE CLEANUP(ignore_free) struct ignore

/* Adds rules for what is below `folder`, which is "" for the top. Later ones win. Both are copied.
 */
int ignore_push(struct ignore *ignore, const char *folder, struct span text, struct err *err);
/*
 * The same with the file in `folder_fd`. It adds a level even if there is none, or it is a link.
 * If either fails, no level is added.
 */
int ignore_push_at(struct ignore *ignore, const char *folder, int folder_fd, struct err *err);
void ignore_pop(struct ignore *ignore);

/* For a path from the top, whose own folder is not ignored. */
bool ignore_matches(const struct ignore *ignore, const char *path, bool is_folder);
/* Whether a rule with a slash in it could match something below that folder. */
bool ignore_reaches_below(const struct ignore *ignore, const char *folder);

/* Appends the text of the file in `folder_fd`, if that is a regular one. `folder` is for errors. */
int ignore_read_at(const char *folder, int folder_fd, struct buf *out_text, struct err *err);
/* Appends rules that say from within `folder`, which isn't "", what `text` says from the top. */
void ignore_rebase(struct span text, const char *folder, struct buf *out_text);
