/* The user's own git, which is run by argv and starts no hook, monitor, prompt or transport. */
#pragma once

#include "integrations/cli/program.h"
#include "runtime/base/buf.h"

/*
 * Runs it in `folder`, with `input` on its stdin, and appends its stdout. Returns its exit code if
 * that is at most `code_max`. Else it fails, quoting git; with ERR_UNSUPPORTED if there is no git.
 * `out_output` may be NULL.
 */
int git_run(const char *folder, const char *const *arguments, struct span input, int code_max,
            struct buf *out_output, struct err *err);

/* The same with files for stdin and stdout, each at its offset. */
int git_run_files(const char *folder, const char *const *arguments, int input_fd, int output_fd,
                  int code_max, struct err *err);

/* Merges three texts by lines. `out_is_clean` is false for a conflict, and if there is no git. */
int git_merge(struct span base, struct span ours, struct span theirs, struct buf *out_merged,
              bool *out_is_clean, struct err *err);
