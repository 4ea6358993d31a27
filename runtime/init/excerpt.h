/* What one read shows of a tape: a page of it, or its two ends. */
#pragma once

#include "runtime/init/protocol.h"
#include "runtime/init/tape.h"

struct excerpt_stream {
    struct buf head;
    uint64_t omitted_bytes;
    struct buf tail;
};

struct excerpt {
    struct excerpt_stream streams[STREAM_COUNT];
    uint64_t dropped_bytes;
    uint64_t cursor;
};

/*
 * `read->cursor` is at most the tape's end. While the tape is `growing`, a read of text leaves an
 * unfinished last character for the next. A page never spans a gap. Returns -1 if memory runs
 * out; the caller frees `out_excerpt` either way.
 */
int excerpt_take(const struct tape *tape, const struct init_read *read, bool growing,
                 struct excerpt *out_excerpt);
void excerpt_free(struct excerpt *excerpt);
