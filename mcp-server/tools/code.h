/* What code_run, service_call and desktop share. All that they are given comes out of a sandbox. */
#pragma once

#include "mcp-server/tools/call.h"

/* "wait_seconds", or else what is left of the call's own time. */
uint32_t call_chosen_wait_ms(const struct call *call);

/* Appends at most `max_bytes` of `text`, made valid, with a mark at a cut. Returns whether it cut.
 */
bool text_append_bounded(struct buf *out, struct span text, size_t max_bytes);

/* Adds an image block, unless that is no picture or the result is full. Returns whether it did. */
bool call_add_picture(struct call *call, struct span base64);
/* Sets "image_count", and appends to `note` what became of them. */
int call_report_pictures(struct call *call, uint64_t left_out, struct buf *note, struct err *err);

/* Gives the trace an `exit` event, named "call-STEP", with the digests of what the call returns. */
void call_trace_output(struct call *call, struct span out, struct span errors);

/* code_table.c */

/* A new {columns, rows, total_rows, total_columns} with the rows that fit; NULL if it is none. */
json_t *table_check(const json_t *table, size_t max_bytes);
/* Appends such a one, in columns. */
void table_print(struct buf *out, const json_t *table);
