/* What code_run, service_call and desktop share. All that they are given comes out of a sandbox. */
#pragma once

#include "mcp-server/tools/call.h"

/* Appends at most `max_bytes` of `text`, made valid, with a mark at a cut. Returns whether it cut.
 */
bool text_append_bounded(struct buf *out, struct span text, size_t max_bytes);

/* Gives the trace an `exit` event, named "call-STEP", with the digests of what the call returns. */
void call_trace_output(struct call *call, struct span out, struct span errors);

/* code_table.c */

/* A new {columns, rows, total_rows, total_columns} with the rows that fit; NULL if it is none. */
json_t *table_check(const json_t *table, size_t max_bytes);
/* Appends such a one, in columns. */
void table_print(struct buf *out, const json_t *table);
