/*
 * A named shell is a saved state, not a process, so no command can hang it or leave it mid-parse.
 *
 * Each command gets a fresh shell and a file of its own. The file holds a script that restores the
 * state and sets a trap; on exit, the trap writes the new state over the script. If that is whole,
 * the keeper renames it into place. A state is:
 *
 *     the output of pwd | NUL | commands that restore the rest | NUL
 *
 * States are kept for each user, as restoring one runs what that user wrote.
 */
#pragma once

#include "runtime/init/keeper/user.h"
#include "runtime/init/keeper/words.h"
#include "runtime/init/protocol.h"

#define NAMED_SHELL_FOLDER "/dev/.shells"

struct named_shell {
    const struct init_start *start;
    const struct user *user;
    struct buf state_path;
    struct buf draft_path;
    struct buf state;  /* as it was found */
    char *cwd;         /* to enter before the start's own; or NULL */
    struct buf notice; /* for the command's stderr, if it can't start where the last one ended */
};

/* Loads the state of `start->shell`. `shell` is zeroed, and borrows `start` and `user`. */
int named_shell_open(struct named_shell *shell, const char *folder, const struct init_start *start,
                     const struct user *user, struct err *err);

/* Writes the script, and changes the `command` for -c and its environment so that it is run. */
int named_shell_wrap(struct named_shell *shell, bool is_bash, struct buf *command,
                     struct words *environment, struct err *err);

/* Keeps the state that the command left, and frees `shell`, which may be zeroed or half open. */
void named_shell_close(struct named_shell *shell);
