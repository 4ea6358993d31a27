/* The shell code that restores and saves a named shell's state. It prints and forks nothing. */
#pragma once

#include "runtime/init/keeper/words.h"
#include "runtime/init/protocol.h"

struct shell_script {
    bool is_bash;
    const char *path;  /* of the script, and later of the state. It needs no quoting. */
    const char *saved; /* the commands of the last state, or NULL */
    struct init_strings overrides;
};

/* `environment` is what the shell will start with. */
void shell_script_write(const struct shell_script *script, const struct words *environment,
                        struct buf *out);

/* Has the shell run the script before `command`, whose lines keep their numbers. */
void shell_script_attach(const struct shell_script *script, struct buf *command,
                         struct words *environment);
