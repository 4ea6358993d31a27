/* Bytes: a borrowed span, and a buffer that grows. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "runtime/base/log.h"
#include "runtime/base/macros.h"

struct span {
    const uint8_t *data;
    size_t length;
};

static inline struct span span_of(const void *data, size_t length)
{
    return (struct span){data, length};
}

/* NULL gives an empty span. */
static inline struct span span_of_string(const char *string)
{
    return span_of(string, string ? strlen(string) : 0);
}

/* The part from `start` on, of at most `length` bytes. Both are clamped to fit. */
static inline struct span span_slice(struct span span, size_t start, size_t length)
{
    if (start >= span.length)
        return span_of("", 0);
    return span_of(span.data + start, MIN(length, span.length - start));
}

/* Returns what comes before the first `separator`, or all, and moves `rest` past both. */
static inline struct span span_split(struct span *rest, char separator)
{
    const uint8_t *end = rest->length > 0 ? memchr(rest->data, separator, rest->length) : NULL;
    struct span part = span_slice(*rest, 0, end ? (size_t)(end - rest->data) : SIZE_MAX);
    *rest = span_slice(*rest, part.length + 1, SIZE_MAX);
    return part;
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

static inline bool span_starts_with(struct span span, const char *prefix)
{
    return span_equal(span_slice(span, 0, strlen(prefix)), span_of_string(prefix));
}

/*
 * A zeroed buf is empty. Once an allocation fails, `failed` stays set and appending does nothing,
 * so a writer checks once, at the end. One that reads it instead ends by out_of_memory(), so a part
 * is never taken for the whole. A NUL that `length` doesn't count follows the data.
 */
struct buf {
    uint8_t *data;
    size_t length;
    size_t capacity;
    bool failed;
    bool lacked_memory; /* writers also set `failed`, for what doesn't fit their format */
};

/* Frees the memory, and leaves the buffer empty and usable. */
void buf_free(struct buf *buf);
#define OWNED_BUF CLEANUP(buf_free) struct buf

void buf_append(struct buf *buf, const void *data, size_t length);
void buf_append_span(struct buf *buf, struct span span);
void buf_append_string(struct buf *buf, const char *string);
void buf_append_byte(struct buf *buf, uint8_t byte);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);

/* Room for `length` more bytes, or NULL. Write there, then buf_commit() what was written. */
uint8_t *buf_reserve(struct buf *buf, size_t length);
void buf_commit(struct buf *buf, size_t length);

/* Drops the first `length` bytes; keeps only the first `length` bytes. */
void buf_consume(struct buf *buf, size_t length);
void buf_truncate(struct buf *buf, size_t length);

/* Whether it has failed. Afterwards it hasn't, and holds what it got until then. */
bool buf_take_failure(struct buf *buf);

/* Never NULL. */
static inline const char *buf_string(const struct buf *buf)
{
    if (buf->lacked_memory)
        out_of_memory();
    return buf->data ? (const char *)buf->data : "";
}

static inline struct span buf_span(const struct buf *buf)
{
    return span_of(buf_string(buf), buf->length);
}
