#include "runtime/init/finder.h"

/* The latest bytes of a stream, which a match may have begun in, with room to try it. */
struct seam {
    uint64_t end;
    size_t length;
    uint8_t data[2 * INIT_WAIT_FOR_MAX];
};

struct finder {
    bool found;
    uint64_t cursor;
    size_t length;
    uint8_t text[INIT_WAIT_FOR_MAX];
    struct seam seams[STREAM_COUNT];
};

struct finder *finder_new(struct span text, uint64_t cursor)
{
    struct finder *finder = calloc(1, sizeof(*finder));
    if (!finder)
        return NULL;
    finder->cursor = cursor;
    finder->length = text.length;
    memcpy(finder->text, text.data, text.length);
    return finder;
}

static bool search_piece(struct finder *finder, const struct tape_piece *piece)
{
    struct seam *seam = &finder->seams[piece->stream];
    if (seam->end != piece->start.bytes[piece->stream])
        seam->length = 0;
    seam->end = piece->start.bytes[piece->stream] + piece->data.length;

    struct span first = span_slice(piece->data, 0, finder->length);
    memcpy(seam->data + seam->length, first.data, first.length);
    struct span joined = span_of(seam->data, seam->length + first.length);
    if (memmem(joined.data, joined.length, finder->text, finder->length) ||
        memmem(piece->data.data, piece->data.length, finder->text, finder->length))
        return true;

    struct span latest = first.length < piece->data.length ? piece->data : joined;
    seam->length = MIN(latest.length, finder->length - 1);
    memmove(seam->data, latest.data + latest.length - seam->length, seam->length);
    return false;
}

bool finder_search(struct finder *finder, const struct tape *tape)
{
    struct tape_reader reader = tape_read_from(tape, finder->cursor);
    struct tape_piece piece;
    while (!finder->found && tape_next(&reader, &piece))
        finder->found = search_piece(finder, &piece);
    finder->cursor = tape_cursor(tape->end);
    return finder->found;
}
