#include "runtime/init/excerpt.h"

#include "runtime/base/text.h"

void excerpt_free(struct excerpt *excerpt)
{
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++) {
        buf_free(&excerpt->streams[stream].head);
        buf_free(&excerpt->streams[stream].tail);
    }
}

/*
 * Gives back a character that `last` ends in the middle of. One cursor counts both streams, so
 * that works only within the `run_bytes` that the other stream doesn't interrupt.
 */
static void unread_cut_character(struct excerpt *excerpt, struct buf *last, uint64_t run_bytes)
{
    size_t cut = text_cut_tail(buf_span(last));
    if (cut > run_bytes)
        return;
    buf_truncate(last, last->length - cut);
    excerpt->cursor -= cut;
}

static void take_page(const struct tape *tape, const struct init_read *read, bool growing,
                      struct excerpt *excerpt)
{
    struct tape_reader reader = tape_read_from(tape, read->cursor);
    struct tape_piece piece;
    bool more = tape_next(&reader, &piece);
    excerpt->cursor = tape_cursor(more ? piece.start : tape->end);
    excerpt->dropped_bytes = excerpt->cursor - read->cursor;

    size_t room = read->max_bytes;
    enum stream last = STREAM_OUT;
    size_t run_bytes = 0;
    while (more && room > 0 && tape_cursor(piece.start) == excerpt->cursor) {
        if ((read->flags & INIT_READ_ONE_STREAM) && run_bytes > 0 && piece.stream != last)
            break;
        struct span data = span_slice(piece.data, 0, room);
        buf_append_span(&excerpt->streams[piece.stream].head, data);
        run_bytes = data.length + (piece.stream == last ? run_bytes : 0);
        last = piece.stream;
        room -= data.length;
        excerpt->cursor += data.length;
        more = room > 0 && tape_next(&reader, &piece);
    }

    /* A page that is smaller than one character must still move on. */
    struct buf *text = &excerpt->streams[last].head;
    bool fills_page = text_cut_tail(buf_span(text)) == read->max_bytes;
    bool continues = excerpt->cursor == tape_cursor(tape->end) ? growing : room == 0;
    if ((read->flags & INIT_READ_TEXT) && continues && !fills_page)
        unread_cut_character(excerpt, text, run_bytes);
}

/* Inside a gap, where the streams' shares are unknown, this is the gap's end. */
static struct tape_mark mark_at(const struct tape *tape, uint64_t cursor)
{
    struct tape_mark gap_start = {{0}};
    list_for_each(struct tape_block, block, &tape->blocks, link)
        if (tape_cursor(block->end) <= cursor)
            gap_start = block->end;
    if (tape_cursor(gap_start) == cursor)
        return gap_start;

    struct tape_reader reader = tape_read_from(tape, cursor);
    struct tape_piece piece;
    return tape_next(&reader, &piece) ? piece.start : tape->end;
}

static uint64_t kept_from(const struct tape *tape, uint64_t cursor)
{
    uint64_t kept = 0;
    list_for_each(struct tape_block, block, &tape->blocks, link)
        if (tape_cursor(block->end) > cursor)
            kept += tape_cursor(block->end) - MAX(cursor, tape_cursor(block->start));
    return kept;
}

/* How much of a stream is kept without a gap, at each end of the part from `from` on. */
struct unbroken {
    uint64_t head_bytes;
    uint64_t tail_bytes;
};

static struct unbroken measure(const struct tape *tape, enum stream stream, uint64_t from)
{
    struct unbroken unbroken = {0};
    uint64_t run_start = from;
    uint64_t run_end = from;
    list_for_each(struct tape_block, block, &tape->blocks, link) {
        if (block->start.bytes[stream] > run_end)
            run_start = block->start.bytes[stream];
        run_end = MAX(run_end, block->end.bytes[stream]);
        if (run_start == from)
            unbroken.head_bytes = run_end - from;
    }
    if (run_end == tape->end.bytes[stream])
        unbroken.tail_bytes = run_end - run_start;
    return unbroken;
}

/* Appends the stream's bytes from `from` to `to`, and loads only the blocks that hold some. */
static void copy_stream(const struct tape *tape, enum stream stream, uint64_t from, uint64_t to,
                        struct buf *out)
{
    list_for_each(struct tape_block, block, &tape->blocks, link) {
        uint64_t block_to = MIN(to, block->end.bytes[stream]);
        if (from >= block_to)
            continue;

        struct tape_reader reader = tape_read_from(tape, tape_cursor(block->start));
        struct tape_piece piece;
        while (from < block_to && tape_next(&reader, &piece)) {
            if (piece.start.bytes[stream] > from)
                return; /* the file could not be read */
            if (piece.stream != stream)
                continue;
            struct span data = span_slice(piece.data, from - piece.start.bytes[stream], to - from);
            buf_append_span(out, data);
            from += data.length;
        }
    }
}

static void take_stream_ends(const struct tape *tape, enum stream stream, uint64_t from,
                             uint64_t share, bool text, struct excerpt_stream *out)
{
    uint64_t to = tape->end.bytes[stream];
    struct unbroken kept = measure(tape, stream, from);
    uint64_t head_bytes = to - from;
    uint64_t tail_bytes = 0;
    if (head_bytes > MIN(share, kept.head_bytes)) {
        tail_bytes = MIN(share - MIN(share / 2, kept.head_bytes), kept.tail_bytes);
        head_bytes = MIN(share - tail_bytes, kept.head_bytes);
    }
    copy_stream(tape, stream, from, from + head_bytes, &out->head);
    copy_stream(tape, stream, to - tail_bytes, to, &out->tail);

    if (text && out->head.length < to - from) {
        buf_truncate(&out->head, out->head.length - text_cut_tail(buf_span(&out->head)));
        buf_consume(&out->tail, text_cut_head(buf_span(&out->tail)));
    }
    out->omitted_bytes = to - from - out->head.length - out->tail.length;
}

static void take_ends(const struct tape *tape, const struct init_read *read, bool growing,
                      struct excerpt *excerpt)
{
    excerpt->cursor = tape_cursor(tape->end);
    excerpt->dropped_bytes = excerpt->cursor - read->cursor - kept_from(tape, read->cursor);

    /* Each stream is owed half, and may have what the other doesn't need. */
    struct tape_mark from = mark_at(tape, read->cursor);
    uint64_t out_bytes = tape->end.bytes[STREAM_OUT] - from.bytes[STREAM_OUT];
    uint64_t err_bytes = tape->end.bytes[STREAM_ERR] - from.bytes[STREAM_ERR];
    uint64_t shares[STREAM_COUNT];
    shares[STREAM_OUT] = MIN(out_bytes, read->max_bytes - MIN(err_bytes, read->max_bytes / 2));
    shares[STREAM_ERR] = read->max_bytes - shares[STREAM_OUT];

    bool text = read->flags & INIT_READ_TEXT;
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++)
        take_stream_ends(tape, stream, from.bytes[stream], shares[stream], text,
                         &excerpt->streams[stream]);

    struct excerpt_stream *last = &excerpt->streams[tape->last_stream];
    if (text && growing)
        unread_cut_character(excerpt, last->omitted_bytes > 0 ? &last->tail : &last->head,
                             tape->last_run_bytes);
}

int excerpt_take(const struct tape *tape, const struct init_read *read, bool growing,
                 struct excerpt *out_excerpt)
{
    *out_excerpt = (struct excerpt){0};
    if (read->flags & INIT_READ_ENDS)
        take_ends(tape, read, growing, out_excerpt);
    else
        take_page(tape, read, growing, out_excerpt);

    for (enum stream stream = 0; stream < STREAM_COUNT; stream++)
        if (out_excerpt->streams[stream].head.failed || out_excerpt->streams[stream].tail.failed)
            return -1;
    return 0;
}
