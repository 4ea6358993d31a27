#include "runtime/json/lines.h"

#include <ctype.h>

#include "runtime/base/text.h"

/* After a large message, its memory is given back. */
#define KEPT_CAPACITY (64 * KIB)

static void start_line(struct json_lines *lines)
{
    if (lines->line.capacity > KEPT_CAPACITY)
        buf_free(&lines->line);
    buf_truncate(&lines->line, 0);
    lines->too_long = false;
    lines->complete = false;
}

void json_lines_drop(struct json_lines *lines, size_t skipped_bytes)
{
    lines->too_long = true;
    lines->scan = (struct json_scan){0};
    json_scan_feed(&lines->scan, span_slice(buf_span(&lines->line), skipped_bytes, SIZE_MAX));
    buf_free(&lines->line);
}

static void add_piece(struct json_lines *lines, struct span piece)
{
    /* One more, for a CR. */
    if (!lines->too_long && lines->line.length + piece.length <= lines->max_bytes + 1) {
        buf_append_span(&lines->line, piece);
        if (!buf_take_failure(&lines->line))
            return;
    }

    if (!lines->too_long)
        json_lines_drop(lines, 0);
    json_scan_feed(&lines->scan, piece);
}

static void trim(struct buf *line)
{
    buf_consume(line, line->length - text_skip_bom(buf_span(line)).length);
    while (line->length > 0 && isspace(line->data[line->length - 1]))
        buf_truncate(line, line->length - 1);
}

enum json_line json_lines_feed(struct json_lines *lines, struct span *input)
{
    for (;;) {
        if (lines->complete)
            start_line(lines);
        if (input->length == 0)
            return JSON_LINE_NONE;

        const uint8_t *newline = memchr(input->data, '\n', input->length);
        size_t length = newline ? (size_t)(newline - input->data) : input->length;
        add_piece(lines, span_slice(*input, 0, length));
        *input = span_slice(*input, length + 1, SIZE_MAX);
        if (!newline)
            return JSON_LINE_NONE;

        lines->complete = true;
        trim(&lines->line);
        if (lines->line.length > lines->max_bytes)
            add_piece(lines, span_of_string(" "));
        if (lines->too_long)
            return JSON_LINE_TOO_LONG;
        if (lines->line.length > 0)
            return JSON_LINE_READY;
    }
}

void json_lines_free(struct json_lines *lines)
{
    buf_free(&lines->line);
}
