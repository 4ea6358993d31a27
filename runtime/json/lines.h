/*
 * Splits a stream into JSON messages, one a line, in bounded memory. It drops byte order marks, a
 * CR before the newline, and blank lines.
 */
#pragma once

#include "runtime/json/scan.h"

#define JSON_MESSAGE_MAX (32 * MIB)

enum json_line {
    JSON_LINE_NONE,     /* all input is used, and no line is complete */
    JSON_LINE_READY,    /* in `line`, without its newline */
    JSON_LINE_TOO_LONG, /* it was not kept; json_scan_id(&lines->scan) may still find its id */
};

/* Start with `{.max_bytes = ...}`. */
struct json_lines {
    size_t max_bytes;
    struct buf line;
    struct json_scan scan;
    bool too_long;
    bool complete;
};

/* Takes bytes from `input`, up to the end of one line. The result holds until the next call. */
enum json_line json_lines_feed(struct json_lines *lines, struct span *input);
/*
 * Treats the present line, whole or not, as too long. Its first `skipped_bytes` are no part of the
 * JSON.
 */
void json_lines_drop(struct json_lines *lines, size_t skipped_bytes);
void json_lines_free(struct json_lines *lines);
