#include "mcp-server/tools/picture.h"

#include <inttypes.h>

#include "runtime/base/text.h"
#include "runtime/init/files/protocol.h"

#define PICTURES_MAX 8
/* In base64. Clients drop a message over 10 MiB. */
#define PICTURES_MAX_BYTES (4 * MIB)

#define WEBP_SIDE_BITS 14
#define WEBP_SIDE_MASK ((1U << WEBP_SIDE_BITS) - 1)

static bool has_at(struct span bytes, size_t at, const char *word)
{
    return span_starts_with(span_slice(bytes, at, SIZE_MAX), word);
}

/* Bytes past the end count as zeroes, in this and the next. */
static uint32_t big_endian(struct span bytes, size_t at, size_t length)
{
    uint32_t value = 0;
    for (size_t i = at; i < at + length; i++)
        value = value << 8 | (i < bytes.length ? bytes.data[i] : 0);
    return value;
}

static uint32_t little_endian(struct span bytes, size_t at, size_t length)
{
    return __builtin_bswap32(big_endian(bytes, at, length)) >> (32 - 8 * length);
}

/* SOF0 to SOF15, among whose numbers are three other markers. */
static bool starts_jpeg_frame(uint8_t marker)
{
    return (marker & 0xF0) == 0xC0 && marker != 0xC4 && marker != 0xC8 && marker != 0xCC;
}

/* As decoders do, it passes over bytes that belong to no segment. */
static struct picture_size measure_jpeg(struct span bytes)
{
    for (size_t at = 2; at + 1 < bytes.length;) {
        uint8_t marker = bytes.data[at + 1];
        bool has_length = marker > 0x01 && marker != 0xFF && (marker < 0xD0 || marker > 0xD9);
        if (bytes.data[at] != 0xFF || !has_length)
            at++;
        else if (starts_jpeg_frame(marker))
            return (struct picture_size){big_endian(bytes, at + 7, 2),
                                         big_endian(bytes, at + 5, 2)};
        else
            at += 2 + big_endian(bytes, at + 2, 2);
    }
    return (struct picture_size){0};
}

static struct picture_size measure_webp(struct span bytes)
{
    if (has_at(bytes, 12, "VP8X"))
        return (struct picture_size){little_endian(bytes, 24, 3) + 1,
                                     little_endian(bytes, 27, 3) + 1};
    if (has_at(bytes, 12, "VP8L")) {
        uint32_t bits = little_endian(bytes, 21, 4);
        return (struct picture_size){(bits & WEBP_SIDE_MASK) + 1,
                                     (bits >> WEBP_SIDE_BITS & WEBP_SIDE_MASK) + 1};
    }
    if (has_at(bytes, 12, "VP8 "))
        return (struct picture_size){little_endian(bytes, 26, 2) & WEBP_SIDE_MASK,
                                     little_endian(bytes, 28, 2) & WEBP_SIDE_MASK};
    return (struct picture_size){0};
}

struct picture_size picture_measure(struct span bytes)
{
    const char *type = files_picture_type(bytes) ?: "";
    if (strcmp(type, "image/png") == 0 && has_at(bytes, 12, "IHDR"))
        return (struct picture_size){big_endian(bytes, 16, 4), big_endian(bytes, 20, 4)};
    if (strcmp(type, "image/gif") == 0)
        return (struct picture_size){little_endian(bytes, 6, 2), little_endian(bytes, 8, 2)};
    if (strcmp(type, "image/jpeg") == 0)
        return measure_jpeg(bytes);
    return strcmp(type, "image/webp") == 0 ? measure_webp(bytes) : (struct picture_size){0};
}

int call_show_picture(struct call *call, struct span bytes, struct err *err)
{
    OWNED_BUF data = {0};
    text_encode_base64(&data, bytes);
    if (data.failed)
        return err_no_memory(err);
    call->images = call->images ?: json_array();
    json_t *block = json_pack("{s:s, s:s, s:s}", "type", "image", "data", buf_string(&data),
                              "mimeType", files_picture_type(bytes));
    return json_array_append_new(call->images, block) < 0 ? err_no_memory(err) : 0;
}

bool call_add_picture(struct call *call, struct span base64)
{
    size_t total_bytes = base64.length;
    size_t index;
    const json_t *block;
    json_array_foreach(call->images, index, block) {
        total_bytes += json_get_span(block, "data").length;
    }
    if (json_array_size(call->images) >= PICTURES_MAX || total_bytes > PICTURES_MAX_BYTES)
        return false;

    /* It is encoded anew, since clients take only one of the forms that we do. */
    struct err ignored;
    OWNED_BUF bytes = {0};
    return text_decode_base64(&bytes, base64) == 0 && !bytes.failed &&
           files_picture_type(buf_span(&bytes)) &&
           !picture_is_too_large(picture_measure(buf_span(&bytes))) &&
           call_show_picture(call, buf_span(&bytes), &ignored) == 0;
}

int call_report_pictures(struct call *call, uint64_t left_out, struct buf *note, struct err *err)
{
    if (left_out > 0)
        buf_printf(next_sentence(note),
                   "Pictures left out: %" PRIu64 ". A result holds %d, with 3 MB in all, as PNG, "
                   "JPEG, GIF or WebP of at most %d pixels a side.",
                   left_out, PICTURES_MAX, PICTURE_PIXELS_MAX);
    json_int_t count = (json_int_t)json_array_size(call->images);
    return count > 0 ? call_set(call, err, "{s:I}", "image_count", count) : 0;
}
