/* The content is deflated, and each line has a letter for its length and then bytes in base 85. */
#include "runtime/layers/literal.h"

#include <inttypes.h>
#include <stdio.h>
#define ZLIB_CONST
#include <zlib.h>

#define LINE_BYTES 52

struct encoder {
    struct reply *reply;
    z_stream stream;
    uint8_t deflated[LINE_BYTES * 256];
};

static int write_line(struct reply *reply, struct span bytes, struct err *err)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                 "!#$%&()*+-;<=>?@^_`{|}~";
    char line[1 + LINE_BYTES / 4 * 5 + 1];
    size_t length = 0;
    line[length++] = (char)(bytes.length <= 26 ? 'A' + bytes.length - 1 : 'a' + bytes.length - 27);
    for (size_t at = 0; at < bytes.length; at += 4, length += 5) {
        uint32_t group = 0;
        for (size_t i = at; i < at + 4; i++)
            group = group << 8 | (i < bytes.length ? bytes.data[i] : 0);
        for (size_t i = 5; i-- > 0; group /= 85)
            line[length + i] = digits[group % 85];
    }
    line[length++] = '\n';
    return reply_add_data(reply, span_of(line, length), err);
}

/* The buffer is emptied only when it is full or at the end, so only the last line is short. */
static int encode(struct encoder *encoder, struct span piece, int flush, struct err *err)
{
    z_stream *stream = &encoder->stream;
    stream->next_in = piece.data;
    stream->avail_in = (uInt)piece.length;
    for (int result = Z_OK; flush == Z_FINISH ? result != Z_STREAM_END : stream->avail_in > 0;) {
        result = deflate(stream, flush);
        if (result != Z_OK && result != Z_STREAM_END)
            return err_set(err, ERR_INTERNAL, "zlib: %s", zError(result));
        if (stream->avail_out > 0 && result != Z_STREAM_END)
            continue;

        struct span out = span_of(encoder->deflated, sizeof(encoder->deflated) - stream->avail_out);
        for (size_t at = 0; at < out.length; at += LINE_BYTES)
            if (write_line(encoder->reply, span_slice(out, at, LINE_BYTES), err) < 0)
                return -1;
        stream->next_out = encoder->deflated;
        stream->avail_out = sizeof(encoder->deflated);
    }
    return 0;
}

static int encode_piece(void *encoder, struct span piece, struct err *err)
{
    return encode(encoder, piece, Z_NO_FLUSH, err);
}

static void encoder_free(struct encoder *encoder)
{
    deflateEnd(&encoder->stream);
}

int literal_write(struct reply *reply, const struct entry *entry, struct err *err)
{
    CLEANUP(encoder_free) struct encoder encoder = {.reply = reply};
    if (deflateInit(&encoder.stream, Z_BEST_SPEED) != Z_OK)
        return err_no_memory(err);
    encoder.stream.next_out = encoder.deflated;
    encoder.stream.avail_out = sizeof(encoder.deflated);

    char head[64];
    snprintf(head, sizeof(head), "GIT binary patch\nliteral %" PRIu64 "\n", entry_size(entry));
    if (reply_add_data(reply, span_of_string(head), err) < 0 ||
        entry_read(entry, encode_piece, &encoder, err) < 0 ||
        encode(&encoder, span_of("", 0), Z_FINISH, err) < 0)
        return -1;
    return reply_add_data(reply, span_of_string("\n"), err);
}
