/* The user's own git, which is run by argv and starts no hook, monitor or prompt. */
#pragma once

#include "integrations/cli/program.h"
#include "runtime/base/buf.h"

/*
 * Runs it in `folder`, with `input` on its stdin, and appends its stdout. Returns its exit code if
 * that is at most `code_max`. Else it fails, quoting git; with ERR_UNSUPPORTED if there is no git.
 */
int git_run(const char *folder, const char *const *arguments, struct span input, int code_max,
            struct buf *out_output, struct err *err);

/* Merges three texts by lines. `out_is_clean` is false for a conflict, and if there is no git. */
int git_merge(struct span base, struct span ours, struct span theirs, struct buf *out_merged,
              bool *out_is_clean, struct err *err);
