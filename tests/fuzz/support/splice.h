/* A fuzzer would never find a long message's fields or a tar's checksums, so it edits good ones. */
#pragma once

#include "runtime/base/buf.h"

/* The input's first three bytes say where to cut `good` and how much, and the rest goes there. */
static inline void splice_into(struct buf *out, struct span good, struct span input)
{
    if (input.length < 3) {
        buf_append_span(out, good);
        return;
    }
    size_t at = (input.data[0] * (size_t)256 + input.data[1]) % (good.length + 1);
    buf_append_span(out, span_slice(good, 0, at));
    buf_append_span(out, span_slice(input, 3, SIZE_MAX));
    buf_append_span(out, span_slice(good, at + input.data[2], SIZE_MAX));
}
