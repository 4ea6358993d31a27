#include "runtime/init/tape.h"

/* A block is a series of records: u8 stream | u16 length | data. */
#define RECORD_HEADER_BYTES 3
#define PREFERRED_MEMORY_BYTES (1 * MIB)

static struct tape_block *block_of(const struct list *link)
{
    return CONTAINER_OF(link, struct tape_block, link);
}

void tape_init(struct tape *tape, struct spool *spool, size_t memory_max)
{
    *tape = (struct tape){.spool = spool, .memory_max = memory_max};
    list_init(&tape->blocks);
}

static struct tape_block *add_block(struct tape *tape)
{
    OWNED struct tape_block *block = malloc(sizeof(*block));
    if (!block || spool_block_open(tape->spool, &block->stored) < 0)
        return NULL;
    block->start = block->end = tape->end;
    list_append(&tape->blocks, &block->link);
    tape->block_count++;
    return TAKE(block);
}

static void drop_block(struct tape *tape, struct tape_block *block)
{
    tape->kept_bytes -= tape_cursor(block->end) - tape_cursor(block->start);
    tape->block_count--;
    spool_block_close(tape->spool, &block->stored);
    list_remove(&block->link);
    free(block);
}

void tape_clear(struct tape *tape)
{
    tape_drop_before(tape, UINT64_MAX);
}

void tape_skip(struct tape *tape, enum stream stream, size_t length)
{
    if (length == 0)
        return;
    tape->end.bytes[stream] += length;
    tape->last_run_bytes = length + (stream == tape->last_stream ? tape->last_run_bytes : 0);
    tape->last_stream = stream;
}

static size_t room_below(const struct tape_block *block, size_t limit)
{
    size_t used = block->stored.length + RECORD_HEADER_BYTES;
    return used < limit ? limit - used : 0;
}

static int store(struct tape *tape, struct spool_block *stored, bool small, struct span header,
                 struct span data)
{
    struct spool *spool = tape->spool;
    bool may_use_memory = spool->memory_bytes < tape->memory_max;
    bool prefers_memory = small || (may_use_memory && spool->memory_bytes < PREFERRED_MEMORY_BYTES);

    if (prefers_memory && spool_append_to_memory(spool, stored, header, data) == 0)
        return 0;
    if (spool_append_to_file(spool, stored, header, data) == 0)
        return 0;
    return may_use_memory ? spool_append_to_memory(spool, stored, header, data) : -1;
}

/* Returns how much of `data` went into `block`, which is the last. */
static size_t add_record(struct tape *tape, struct tape_block *block, enum stream stream,
                         struct span data)
{
    size_t small_room = tape->block_count == 1 ? room_below(block, TAPE_SMALL_BYTES) : 0;
    data = span_slice(data, 0, small_room ? small_room : room_below(block, SPOOL_BLOCK_BYTES));
    const uint8_t header[RECORD_HEADER_BYTES] = {(uint8_t)stream, (uint8_t)(data.length >> 8),
                                                 (uint8_t)data.length};
    if (data.length == 0 ||
        store(tape, &block->stored, small_room > 0, span_of(header, sizeof(header)), data) < 0)
        return 0;

    tape_skip(tape, stream, data.length);
    tape->kept_bytes += data.length;
    block->end = tape->end;
    return data.length;
}

static size_t append_some(struct tape *tape, enum stream stream, struct span data)
{
    struct list *last = tape->blocks.previous;
    bool adjoins =
        last != &tape->blocks && tape_cursor(block_of(last)->end) == tape_cursor(tape->end);
    size_t length = adjoins ? add_record(tape, block_of(last), stream, data) : 0;
    if (length > 0)
        return length;

    struct tape_block *block = add_block(tape);
    length = block ? add_record(tape, block, stream, data) : 0;
    if (block && length == 0)
        drop_block(tape, block);
    return length;
}

size_t tape_append(struct tape *tape, enum stream stream, struct span data)
{
    size_t stored = 0;
    while (stored < data.length) {
        size_t length = append_some(tape, stream, span_slice(data, stored, SIZE_MAX));
        if (length == 0)
            break;
        stored += length;
    }
    return stored;
}

bool tape_shed(struct tape *tape)
{
    if (tape->block_count < 2)
        return false;

    struct list *link = tape->blocks.next;
    for (uint32_t i = 0; i < MIN(TAPE_HEAD_BLOCKS, tape->block_count - 2); i++)
        link = link->next;
    drop_block(tape, block_of(link));
    return true;
}

void tape_drop_before(struct tape *tape, uint64_t cursor)
{
    list_for_each(struct tape_block, block, &tape->blocks, link) {
        if (tape_cursor(block->end) > cursor)
            return;
        drop_block(tape, block);
    }
}

int tape_move_to_file(struct tape *tape)
{
    list_for_each(struct tape_block, block, &tape->blocks, link)
        if (spool_move_to_file(tape->spool, &block->stored) < 0)
            return -1;
    return 0;
}

struct tape_reader tape_read_from(const struct tape *tape, uint64_t cursor)
{
    /* Most reads are near the end. */
    const struct list *link = &tape->blocks;
    while (link->previous != &tape->blocks && tape_cursor(block_of(link->previous)->end) > cursor)
        link = link->previous;
    return (struct tape_reader){.tape = tape, .from = cursor, .next_block = link};
}

static bool next_record(struct tape_reader *reader, struct tape_piece *out_piece)
{
    while (reader->records.length < RECORD_HEADER_BYTES) {
        if (reader->next_block == &reader->tape->blocks)
            return false;
        const struct tape_block *block = block_of(reader->next_block);
        reader->next_block = block->link.next;
        reader->records = spool_load(reader->tape->spool, &block->stored);
        reader->mark = block->start;
    }

    const uint8_t *header = reader->records.data;
    size_t length = (size_t)header[1] << 8 | header[2];
    *out_piece = (struct tape_piece){
        .stream = header[0] == STREAM_OUT ? STREAM_OUT : STREAM_ERR,
        .start = reader->mark,
        .data = span_slice(reader->records, RECORD_HEADER_BYTES, length),
    };
    reader->mark.bytes[out_piece->stream] += length;
    reader->records = span_slice(reader->records, RECORD_HEADER_BYTES + length, SIZE_MAX);
    return true;
}

bool tape_next(struct tape_reader *reader, struct tape_piece *out_piece)
{
    do {
        if (!next_record(reader, out_piece))
            return false;
    } while (tape_cursor(reader->mark) <= reader->from);

    uint64_t start = tape_cursor(out_piece->start);
    size_t passed = reader->from > start ? reader->from - start : 0;
    out_piece->start.bytes[out_piece->stream] += passed;
    out_piece->data = span_slice(out_piece->data, passed, SIZE_MAX);
    return true;
}
