/* What the file tools' handlers share. The work itself is in runtime/init/files. */
#pragma once

#include "mcp-server/tools/call.h"
#include "runtime/init/files/protocol.h"

/*
 * Adds the call's path and a time limit to `request`, and runs it in the call's sandbox.
 * `out_reply` points into `out_bytes`.
 */
int tool_files_run(struct call *call, struct files_request *request, struct span content,
                   struct buf *out_bytes, struct files_reply *out_reply, struct err *err);

/* files_link.c. These go by the call's "direction", and its "path", "process" or "since". */

bool tool_files_is_upload(const struct call *call);
/* For the caller that chooses the subject, which the holder of a link is not. */
int tool_files_check_right(const struct call *call, struct err *err);
int tool_files_check_subject(const struct call *call, struct err *err);
/* Looks at what a transfer would move, and gives the answer of the stream "file" for it. */
int tool_files_describe(struct call *call, json_t **out_description, struct err *err);
json_t *tool_files_description(const struct call *call, const struct files_stat_reply *stat);

/* Unless it is empty, adds the note to the result, and to the text as a last line in brackets. */
int tool_files_add_note(struct call *call, const struct buf *note, struct err *err);

static inline const char *tool_files_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
