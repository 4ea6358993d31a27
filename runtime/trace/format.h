/*
 * The files of a trace: JSON Lines, each line starting as {"step":N,"kind":"...","time":"...". So
 * they can be sorted and sifted without parsing. A file's first line is of the kind TRACE_HEADER.
 */
#pragma once

#include "runtime/json/json.h"

/* Raise it when an event changes in a way that an older reader would misread. */
#define TRACE_VERSION 1
#define TRACE_HEADER "segment"
#define TRACE_LINE_MAX (2 * MIB)

/* As 2026-01-31T12:00:00.123456Z, which sorts as text. */
struct trace_time {
    char text[40];
};
struct trace_time trace_time_format(int64_t wall_us);

/* `members` is an object without those three keys. A failure shows in `out->failed`. */
void trace_line_append(struct buf *out, uint64_t step, const char *kind, struct trace_time time,
                       const json_t *members);

struct trace_stamp {
    uint64_t step;
    char kind[24];
    struct trace_time time;
};

/* Whether the line starts as it should. */
bool trace_line_peek(struct span line, struct trace_stamp *out_stamp);

/* Start with `{.fd = ..., .offset = ...}`. It owns the descriptor. */
struct trace_scanner {
    int fd;
    uint64_t offset; /* in the file: just after the last line that it gave */
    struct buf ahead;
    size_t used;
};

void trace_scanner_close(struct trace_scanner *scanner);
#define OWNED_SCANNER CLEANUP(trace_scanner_close) struct trace_scanner

/*
 * Returns 1 with a line that holds until the next call, or 0 once no whole line is left. A line
 * that is over TRACE_LINE_MAX comes as an empty one.
 */
int trace_scanner_next(struct trace_scanner *scanner, struct span *out_line, struct err *err);

/* A file's first line, or NULL if that is missing or damaged. A later version is an error. */
int trace_file_header(int fd, json_t **out_header, struct err *err);

/* Takes away a last line that isn't whole, so that the file can be appended to. */
int trace_file_mend(int fd, uint64_t *out_bytes, bool *out_was_cut, struct err *err);
