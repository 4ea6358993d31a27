/* A link to a runner, as the front reads and writes it. These run on fibers. */
#pragma once

#include "mcp-server/front/runners.h"
#include "runtime/http/channel.h"

struct line {
    struct runner *runner;
    struct channel channel;
    const json_t *credential; /* what it was opened with: only to be compared */

    /* The rest is line.c's own. */
    struct list link;
    struct fiber_lock writing;
    struct buf received;
    size_t taken_bytes;   /* of `received`: what the next read drops */
    size_t scanned_bytes; /* beyond those: known to hold no newline */
};

/* For a client with that record, whose greeting it reads; or with NULL, for questions. */
int line_open(struct runner *runner, json_t *credential, struct line **out_line, struct err *err);
/* Gives the answer, which may be a refusal. */
int line_say_hello(struct line *line, const json_t *hello, json_t **out_answer, struct err *err);
/* No fiber may be using it. Accepts NULL. */
void line_close(struct line **line);
#define OWNED_LINE CLEANUP(line_close) struct line

/* From anywhere: makes every read and write fail, now and later. */
void line_abort(struct line *line);
void line_abort_all(struct runner *runner);
/* Before it lies idle: gives up the memory of a large reply. */
void line_rest(struct line *line);
/* For one that has lain idle: whether the runner has neither said anything, nor hung up. */
bool line_is_quiet(const struct line *line);

/* Any number of fibers may write, while one reads. */
int line_write(struct line *line, struct span data);

/* Gives text without its newline, which holds until the next read. The end is a failure. */
int line_read(struct line *line, struct span *out_text);
/* The same, parsed. */
int line_read_json(struct line *line, json_t **out_value);
/* Whatever comes next, as channel_read() does. */
ssize_t line_read_bytes(struct line *line, void *out, size_t size);
