/* Who may use what is kept of a sandbox: its trace, and its recording. */
#pragma once

#include "mcp-server/tools/call.h"
#include "runtime/trace/trace.h"

/* For one of the caller's owner's sandboxes, deleted or not. */
int call_check_trace_access(const struct call *call, const struct trace_subject *subject,
                            struct err *err);

/* On a fiber: checks sandbox_create's `playback`. Without one, it leaves `out_id` alone. */
int call_find_playback(const struct call *call, const json_t *arguments, struct sandbox_id *out_id,
                       struct err *err);

/* Of the caller's sandbox of that id or name, or else of a deleted one. Returns 1, or 0 for none.
 */
int call_find_trace(const struct call *call, const char *wanted, struct trace_subject *out_subject,
                    struct err *err);
