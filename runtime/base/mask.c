#include "runtime/base/mask.h"

#include <ctype.h>

#include "runtime/base/text.h"
#include "runtime/base/wire.h"

#define LINE_BYTES_MIN 12
/* A shorter piece of base64 would too often be found where there is no secret. */
#define BASE64_CORE_MIN 8

/* Walks `mask->values`. No value is empty, so an empty one is the end. */
static bool next_value(struct wire *values, struct span *out_value)
{
    *out_value = wire_get_bytes(values);
    return out_value->length > 0;
}

static void wipe(struct buf *buf)
{
    if (buf->data)
        explicit_bzero(buf->data, buf->capacity);
    buf_free(buf);
}

void mask_add(struct mask *mask, struct span value)
{
    struct wire values = wire_of(buf_span(&mask->values));
    for (struct span known; next_value(&values, &known);)
        if (span_equal(known, value))
            return;
    if (value.length > 0)
        wire_put_bytes(&mask->values, value);
}

void mask_add_lines(struct mask *mask, struct span value)
{
    for (size_t start = 0, next; start < value.length; start = next) {
        size_t end = start;
        while (end < value.length && value.data[end] != '\n' && value.data[end] != '\r')
            end++;
        next = end + 1;
        while (start < end && isblank(value.data[start]))
            start++;
        while (start < end && isblank(value.data[end - 1]))
            end--;
        struct span line = span_slice(value, start, end - start);
        if (line.length >= LINE_BYTES_MIN && !span_starts_with(line, "-----BEGIN ") &&
            !span_starts_with(line, "-----END "))
            mask_add(mask, line);
    }
}

void mask_add_base64(struct mask *mask, struct span value)
{
    for (size_t skipped = 0; skipped < 3; skipped++) {
        struct span rest = span_slice(value, skipped, SIZE_MAX);
        struct buf form = {0};
        text_encode_base64(&form, span_slice(rest, 0, rest.length / 3 * 3));
        mask->values.failed |= form.failed;
        if (form.length >= BASE64_CORE_MIN)
            mask_add(mask, buf_span(&form));
        wipe(&form);
    }
}

void mask_free(struct mask *mask)
{
    wipe(&mask->values);
    wipe(&mask->held);
    mask->held_hidden = 0;
}

/* Where the first whole value starts, or the length. */
static size_t find_first(const struct mask *mask, struct span text)
{
    size_t first = text.length;
    struct wire values = wire_of(buf_span(&mask->values));
    for (struct span value; next_value(&values, &value);) {
        const uint8_t *found = memmem(text.data, text.length, value.data, value.length);
        if (found)
            first = MIN(first, (size_t)(found - text.data));
    }
    return first;
}

/* Where the first value starts that the end of `text` may have cut, or the length. */
static size_t find_cut(const struct mask *mask, struct span text)
{
    size_t cut = text.length;
    struct wire values = wire_of(buf_span(&mask->values));
    for (struct span value; next_value(&values, &value);)
        for (size_t at = text.length - MIN(text.length, value.length - 1); at < cut; at++)
            if (text.data[at] == value.data[0] &&
                memcmp(text.data + at, value.data, text.length - at) == 0)
                cut = at;
    return cut;
}

/* The length of the longest value that starts `text`, or 0. */
static size_t match(const struct mask *mask, struct span text)
{
    size_t longest = 0;
    struct wire values = wire_of(buf_span(&mask->values));
    for (struct span value; next_value(&values, &value);)
        if (span_equal(span_slice(text, 0, value.length), value))
            longest = MAX(longest, value.length);
    return longest;
}

/*
 * Hides what is covered of the first `count` bytes, where the first `hidden` are known to be.
 * Returns where the last covered stretch ends. A byte is overwritten only once all values that
 * start there were tried, so values may overlap.
 */
static size_t hide(const struct mask *mask, uint8_t *data, size_t length, size_t count,
                   size_t hidden)
{
    bool starts_value[UINT8_MAX + 1] = {false};
    struct wire values = wire_of(buf_span(&mask->values));
    for (struct span value; next_value(&values, &value);)
        starts_value[value.data[0]] = true;

    for (size_t at = hidden ? 0 : find_first(mask, span_of(data, length)); at < count; at++) {
        size_t found = starts_value[data[at]] ? match(mask, span_of(data + at, length - at)) : 0;
        if (found > 0)
            hidden = MAX(hidden, at + found);
        if (at < hidden)
            data[at] = MASK_BYTE;
    }
    return hidden;
}

void mask_feed(struct mask *mask, struct span piece, bool is_last, struct buf *out)
{
    struct buf *held = &mask->held;
    buf_append_span(held, piece);
    if (held->failed || mask->values.failed) {
        out->failed = true;
        return;
    }
    if (held->length == 0)
        return;

    size_t sure = is_last ? held->length : find_cut(mask, buf_span(held));
    size_t hidden = hide(mask, held->data, held->length, sure, mask->held_hidden);
    mask->held_hidden = hidden - MIN(hidden, sure);
    buf_append(out, held->data, sure);
    buf_consume(held, sure);
}

bool mask_apply(const struct mask *mask, uint8_t *data, size_t length)
{
    return length > 0 && hide(mask, data, length, length, 0) > 0;
}
