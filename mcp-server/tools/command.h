/* What exec and the binary stream share: starting a command, and words for how it went. */
#pragma once

#include "mcp-server/tools/call.h"
#include "runtime/sandbox/job.h"

/* From exec's arguments, in the call's sandbox. `start` has what the arguments don't decide. */
int command_start(struct call *call, struct init_start start, struct job *out_job, struct err *err);

/* Appends why it was killed and what to do about that, if there is anything to say. */
void command_explain(struct buf *note, const struct sandbox *sandbox,
                     const struct init_output *output);
