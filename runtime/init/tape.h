/*
 * The bytes of two streams, in the order in which they came. A job's log of output is a tape, and
 * so is its queue of input.
 *
 * A tape is a list of spool blocks, with gaps where bytes were dropped. Which stream a byte came
 * from is written in the block itself, so no pattern of writes makes the bookkeeping grow.
 */
#pragma once

#include "runtime/base/list.h"
#include "runtime/init/spool.h"

enum stream {
    STREAM_OUT,
    STREAM_ERR,
    STREAM_COUNT
};

/* A tape stays in memory up to this size, so short output survives a full disk. */
#define TAPE_SMALL_BYTES ((size_t)(16 * KIB))
/* How many blocks at the start tape_shed() drops last. */
#define TAPE_HEAD_BLOCKS 16

/* A place on a tape: how many bytes of each stream come before it. */
struct tape_mark {
    uint64_t bytes[STREAM_COUNT];
};

static inline uint64_t tape_cursor(struct tape_mark mark)
{
    return mark.bytes[STREAM_OUT] + mark.bytes[STREAM_ERR];
}

struct tape_block {
    struct list link;
    struct tape_mark start;
    struct tape_mark end;
    struct spool_block stored;
};

struct tape {
    struct spool *spool;
    size_t memory_max;
    struct list blocks;
    uint32_t block_count;
    uint64_t kept_bytes;
    struct tape_mark end;
    enum stream last_stream;
    uint64_t last_run_bytes; /* how many bytes at the end are all of `last_stream` */
};

/*
 * `memory_max` is for tapes that are read soon and must lose nothing. They prefer memory while the
 * spool uses little of it, and fall back on it when the file fails, until the spool uses that much.
 */
void tape_init(struct tape *tape, struct spool *spool, size_t memory_max);
/* Drops every block. The tape goes on from the same cursor. */
void tape_clear(struct tape *tape);

/* Returns how many of the first bytes of `data` it could store. */
size_t tape_append(struct tape *tape, enum stream stream, struct span data);
/* Leaves a gap for bytes that it couldn't. */
void tape_skip(struct tape *tape, enum stream stream, size_t length);

/* Drops the block that is least missed: the oldest after the head. It never drops the last. */
bool tape_shed(struct tape *tape);
/* Drops the blocks that end at or before `cursor`. */
void tape_drop_before(struct tape *tape, uint64_t cursor);
/* Frees the tape's memory, if the file takes it. */
int tape_move_to_file(struct tape *tape);

/* Bytes of one stream in a row. `data` lasts until the next call on any tape or reader. */
struct tape_piece {
    enum stream stream;
    struct tape_mark start;
    struct span data;
};

/* Goes through what is kept. The tape must not change meanwhile. */
struct tape_reader {
    const struct tape *tape;
    uint64_t from;
    const struct list *next_block;
    struct span records;
    struct tape_mark mark;
};

struct tape_reader tape_read_from(const struct tape *tape, uint64_t cursor);
bool tape_next(struct tape_reader *reader, struct tape_piece *out_piece);
