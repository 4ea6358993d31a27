/* A sandbox's steps, as its trace tells them. */
#pragma once

#include "integrations/cli/sandboxes/session.h"

/* No login shell, whose /etc/profile would replace the image's PATH. `bash -c` drops a PS1. */
#define STEPS_SHELL_COMMAND "PS1=$PADDOCK_PS1 exec \"$SHELL\""
#define STEPS_SSH_COMMAND "exec \"$0\" -s paddock-ssh"

/*
 * What to call a command: itself, unless it is exactly one of those. A label that came with the
 * call could hide any command. Traces and the console's words.js have these texts. Takes NULL.
 */
const char *steps_name_command(const char *command);

/* Appends the `command` of a call's arguments, or its `argv` as one would type it in a shell. */
void steps_append_command_line(struct buf *out, const json_t *arguments);

/*
 * Gives an array, oldest first. Each has `step`, `time` and `summary`, and of these what applies:
 * `tool`, `error`, `status`, `exit_code`, `changes` (a count), and for a rollback `returned_to`.
 */
int steps_read(struct session *session, const char *sandbox, json_t **out_steps, struct err *err);

/* NULL if the trace has lost it. */
const json_t *steps_find(const json_t *steps, int64_t number);
