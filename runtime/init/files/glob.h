/*
 * Globs, as in .gitignore and editors: `*`, `?`, `[a-z]`, `{a,b}`, `**` for any number of folders,
 * `\` to escape, and a leading `!` to invert. One without a slash is matched against the last part
 * of a path. `*` matches a leading dot too. Time is polynomial at worst.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

#define GLOB_LENGTH_MAX 1024

/* A zeroed one matches everything. */
struct glob {
    struct buf choices; /* the braces spelt out, each with a NUL */
    bool inverted;
};

int glob_parse(struct glob *glob, const char *text, struct err *err);
void glob_free(struct glob *glob);

bool glob_matches(const struct glob *glob, const char *path);
/* False only if nothing below that folder can match. */
bool glob_may_match_below(const struct glob *glob, const char *folder);
/* Whether `name` is spelt out as one of its parts. */
bool glob_names(const struct glob *glob, const char *name);
