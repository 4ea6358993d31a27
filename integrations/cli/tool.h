/* One call of one tool, for the commands that are made of them. */
#pragma once

#include "integrations/cli/daemon.h"

/*
 * Gives the structured result. A tool's failure is an error with its code and message. The call is
 * cancelled if `cancel_fd`, which may be -1, becomes readable; then `err->errnum` is ECANCELED.
 */
int tool_call(const struct daemon *daemon, const char *policy, const char *name, json_t *arguments,
              int cancel_fd, json_t **out_result, struct err *err);

/* From now on SIGINT or SIGTERM makes that descriptor readable, and a second one ends us at once.
 */
int tool_catch_cancel(int *out_cancel_fd, struct err *err);
/* A shell leaves its loop only if we die of the signal. */
void tool_die_if_cancelled(void);
