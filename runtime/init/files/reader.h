/*
 * Reads a file of any size and encoding as UTF-8, through one fixed buffer. It doesn't rely on the
 * file's stated size, which is 0 in /proc. After a failure `errnum` is set, and the file seems to
 * end there, so a caller checks once.
 */
#pragma once

#include "runtime/init/files/charset.h"

#define READER_BUFFER_BYTES (64 * KIB)

struct reader {
    int fd;
    int errnum;
    struct charset_guess guess;

    uint64_t base; /* where `data` lies in the file */
    size_t at;
    size_t length;
    bool ended; /* nothing follows `data` */
    uint8_t data[READER_BUFFER_BYTES];
};

/* Judges the encoding by the start of the file. `fd` is at 0, and stays the caller's. */
void reader_start(struct reader *reader, int fd);

static inline uint64_t reader_offset(const struct reader *reader)
{
    return reader->base + reader->at;
}

void reader_seek(struct reader *reader, uint64_t offset);
/* Goes to the start of the character that holds `offset`, but never into a byte order mark. */
void reader_seek_text(struct reader *reader, uint64_t offset);

/* The next bytes: empty at the end, and otherwise enough for a character or a line ending. */
struct span reader_peek(struct reader *reader);

static inline void reader_advance(struct reader *reader, size_t length)
{
    reader->at += length;
}

/*
 * Appends whole characters, of at most `max_bytes` together, up to a line ending or the end of the
 * file, and returns whether it got there. Sets `*replaced` if it put U+FFFD for a NUL or bad bytes.
 */
bool reader_take_text(struct reader *reader, size_t max_bytes, struct buf *out, bool *replaced);
/* Passes over the line ending that comes next, if one does. */
enum line_ending reader_take_ending(struct reader *reader);
