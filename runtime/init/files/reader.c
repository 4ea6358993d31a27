#include "runtime/init/files/reader.h"

#include <errno.h>
#include <unistd.h>

/* CRLF in UTF-32. */
#define LOOKAHEAD_BYTES 8

static struct span unread(const struct reader *reader)
{
    return span_of(reader->data + reader->at, reader->length - reader->at);
}

static void fill(struct reader *reader)
{
    memmove(reader->data, reader->data + reader->at, reader->length - reader->at);
    reader->base += reader->at;
    reader->length -= reader->at;
    reader->at = 0;

    while (!reader->ended && reader->length < sizeof(reader->data)) {
        ssize_t got = TEMP_FAILURE_RETRY(
            read(reader->fd, reader->data + reader->length, sizeof(reader->data) - reader->length));
        if (got > 0)
            reader->length += (size_t)got;
        /* Files such as /proc/kmsg have no end: they would wait for more. */
        if (got < 0 && errno != EAGAIN)
            reader->errnum = errno;
        reader->ended = got <= 0;
    }
}

static bool is_ascii(struct span bytes)
{
    uint8_t all = 0;
    for (size_t i = 0; i < bytes.length; i++)
        all |= bytes.data[i];
    return all < 0x80;
}

/* A file may be ASCII for megabytes before its first accent tells its encoding. */
static void refine_guess(struct reader *reader)
{
    if (!reader->guess.ascii || is_ascii(unread(reader)))
        return;
    struct charset_guess guess = charset_detect_part(unread(reader), reader->ended);
    if (!guess.binary)
        reader->guess = guess;
}

void reader_start(struct reader *reader, int fd)
{
    memset(reader, 0, offsetof(struct reader, data));
    reader->fd = fd;
    fill(reader);
    reader->guess = charset_detect(unread(reader), reader->ended);
}

void reader_seek(struct reader *reader, uint64_t offset)
{
    if (offset >= reader->base && offset - reader->base <= reader->length) {
        reader->at = offset - reader->base;
    } else {
        reader->base = offset;
        reader->at = 0;
        reader->length = 0;
        /* An offset that is too large for the file system, or for read(), is past the end. */
        errno = EINVAL;
        reader->ended = offset > INT64_MAX - sizeof(reader->data) ||
                        lseek(reader->fd, (off_t)offset, SEEK_SET) < 0;
        if (reader->ended && errno != EINVAL)
            reader->errnum = errno;
    }
    fill(reader);
}

void reader_seek_text(struct reader *reader, uint64_t offset)
{
    size_t unit = charset_unit_bytes(reader->guess.charset);
    offset = MAX(offset - offset % unit, reader->guess.bom_bytes);
    size_t behind = MIN(offset, 4 - unit);
    reader_seek(reader, offset - behind);

    struct span around = unread(reader);
    for (size_t at = 0; at < MIN(behind, around.length); at += unit) {
        if (at + charset_decode(reader->guess.charset, span_slice(around, at, 4)).length > behind) {
            offset -= behind - at;
            break;
        }
    }
    reader_seek(reader, offset);

    /* What starts as binary may hold text further on. */
    if (reader->guess.binary && offset > 0)
        reader->guess = charset_detect_part(unread(reader), reader->ended);
    refine_guess(reader);
}

struct span reader_peek(struct reader *reader)
{
    if (reader->length - reader->at < LOOKAHEAD_BYTES && !reader->ended) {
        fill(reader);
        refine_guess(reader);
    }
    return unread(reader);
}

/* How many bytes at the start need no conversion and end no line. */
static size_t plain_run(struct span bytes)
{
    size_t length = 0;
    while (length < bytes.length &&
           ((bytes.data[length] > '\r' && bytes.data[length] < 0x80) || bytes.data[length] == '\t'))
        length++;
    return length;
}

static size_t utf8_length(uint32_t code_point)
{
    return code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
}

bool reader_take_text(struct reader *reader, size_t max_bytes, struct buf *out, bool *replaced)
{
    for (struct span next; (next = reader_peek(reader)).length > 0;) {
        enum charset charset = reader->guess.charset;
        size_t run =
            charset_unit_bytes(charset) == 1 ? plain_run(span_slice(next, 0, max_bytes)) : 0;
        if (run > 0) {
            buf_append(out, next.data, run);
            reader_advance(reader, run);
            max_bytes -= run;
            continue;
        }

        struct character character = charset_decode(charset, next);
        if (character.value == '\n' || character.value == '\r')
            break;
        uint32_t shown = character.value == '\0' ? TEXT_REPLACEMENT : character.value;
        if (utf8_length(shown) > max_bytes)
            return false;

        text_encode_utf8(out, shown);
        reader_advance(reader, character.length);
        max_bytes -= utf8_length(shown);
        *replaced |= character.invalid || character.value == '\0';
    }
    return true;
}

enum line_ending reader_take_ending(struct reader *reader)
{
    size_t length;
    struct span next = reader_peek(reader);
    enum line_ending ending = charset_decode_ending(reader->guess.charset, next, &length);
    reader_advance(reader, length);
    return ending;
}
