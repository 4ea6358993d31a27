/*
 * The patterns of .gitignore files: "*", "?", "[...]", "\" and a part that is "**". Both sides are
 * bytes. A match takes no memory, and no longer than the product of the two lengths.
 */
#pragma once

#include "runtime/base/buf.h"

/* A malformed pattern matches nothing. */
bool ignore_pattern_matches(struct span pattern, struct span path);

/*
 * Finds each rest of `pattern` that a path below `folder` would have to match, from there on. It
 * stops, and returns true, when `take` does.
 */
typedef bool ignore_pattern_taker(void *context, struct span rest);
bool ignore_pattern_below(struct span pattern, struct span folder, ignore_pattern_taker *take,
                          void *context);
