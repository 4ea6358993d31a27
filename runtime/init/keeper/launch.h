/* From an init_start to a running program, in the order of the functions below. */
#pragma once

#include "runtime/init/keeper/named_shell.h"
#include "runtime/init/keeper/user.h"
#include "runtime/init/keeper/words.h"
#include "runtime/init/protocol.h"

/* The caller sets the first two, which are borrowed, and zeroes the rest. */
struct launch {
    const struct init_start *start;
    const int *stdio;
    struct user user;
    struct words arguments;
    struct words environment;
    struct buf shell_path; /* empty if no shell is needed */
    struct named_shell named_shell;
};

/* In the keeper: all that needs memory. */
int launch_prepare(struct launch *launch, struct err *err);

/* In its child: takes on the job's session, descriptors, limits, user and folder. */
int launch_enter(const struct launch *launch, struct err *err);

/* In that child. If its program is missing or forbidden, it sets the flag and ends as below. */
void launch_check_program(const struct launch *launch, int *out_is_unrun);

/* In that child. A program that can't be run ends it with 126 or 127, as in a shell. */
_Noreturn void launch_run(const struct launch *launch);

/* In the keeper, once the child has exited or any step has failed. */
void launch_finish(struct launch *launch);
