#include "runtime/base/buf.h"

#include <stdarg.h>
#include <stdio.h>

#define FIRST_CAPACITY 256

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}

uint8_t *buf_reserve(struct buf *buf, size_t length)
{
    if (buf->failed || length > SIZE_MAX / 4 - buf->length) {
        buf->failed = true;
        return NULL;
    }

    size_t needed = buf->length + length + 1;
    if (!buf->data || needed > buf->capacity) {
        size_t capacity = MAX(needed, MAX(buf->capacity + buf->capacity / 2, FIRST_CAPACITY));
        uint8_t *data = realloc(buf->data, capacity);
        if (!data) {
            buf->failed = buf->lacked_memory = true;
            return NULL;
        }
        data[buf->length] = '\0';
        buf->data = data;
        buf->capacity = capacity;
    }
    return buf->data + buf->length;
}

void buf_commit(struct buf *buf, size_t length)
{
    buf->length += length;
    buf->data[buf->length] = '\0';
}

void buf_append(struct buf *buf, const void *data, size_t length)
{
    uint8_t *room = length > 0 ? buf_reserve(buf, length) : NULL;
    if (!room)
        return;
    memcpy(room, data, length);
    buf_commit(buf, length);
}

void buf_append_span(struct buf *buf, struct span span)
{
    buf_append(buf, span.data, span.length);
}

void buf_append_string(struct buf *buf, const char *string)
{
    buf_append_span(buf, span_of_string(string));
}

void buf_append_byte(struct buf *buf, uint8_t byte)
{
    buf_append(buf, &byte, 1);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    uint8_t *room = length >= 0 ? buf_reserve(buf, (size_t)length) : NULL;
    if (!room) {
        buf->failed = true;
        return;
    }
    va_start(arguments, format);
    vsnprintf((char *)room, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buf_commit(buf, (size_t)length);
}

void buf_consume(struct buf *buf, size_t length)
{
    length = MIN(length, buf->length);
    if (length == 0)
        return;
    memmove(buf->data, buf->data + length, buf->length - length);
    buf_truncate(buf, buf->length - length);
}

void buf_truncate(struct buf *buf, size_t length)
{
    if (length >= buf->length)
        return;
    buf->length = length;
    buf->data[length] = '\0';
}

bool buf_take_failure(struct buf *buf)
{
    bool had_failed = buf->failed;
    buf->failed = buf->lacked_memory = false;
    return had_failed;
}
