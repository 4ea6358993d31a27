#include "runtime/init/files/charset.h"

/* How much of a file decides whether it is binary, or UTF-16 without a mark. */
#define SAMPLE_BYTES (8 * KIB)

static const struct {
    const char *name;
    uint8_t unit_bytes;
    bool big_endian;
} charsets[CHARSET_COUNT] = {
    [CHARSET_UTF8] = {"utf-8", 1, false},       [CHARSET_WINDOWS_1252] = {"windows-1252", 1, false},
    [CHARSET_UTF16LE] = {"utf-16le", 2, false}, [CHARSET_UTF16BE] = {"utf-16be", 2, true},
    [CHARSET_UTF32LE] = {"utf-32le", 4, false}, [CHARSET_UTF32BE] = {"utf-32be", 4, true},
};

/* Bytes 0x80 to 0x9F. The five that are unassigned stand for themselves, as they do on the web. */
static const uint16_t windows_1252[32] = {
    0x20AC, 0x0081, 0x201A, 0x0192, 0x201E, 0x2026, 0x2020, 0x2021, 0x02C6, 0x2030, 0x0160,
    0x2039, 0x0152, 0x008D, 0x017D, 0x008F, 0x0090, 0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
    0x2013, 0x2014, 0x02DC, 0x2122, 0x0161, 0x203A, 0x0153, 0x009D, 0x017E, 0x0178,
};

const char *charset_name(enum charset charset)
{
    return charsets[charset].name;
}

size_t charset_unit_bytes(enum charset charset)
{
    return charsets[charset].unit_bytes;
}

static uint32_t get_unit(enum charset charset, const uint8_t *bytes)
{
    size_t width = charsets[charset].unit_bytes;
    uint32_t unit = 0;
    for (size_t i = 0; i < width; i++)
        unit = unit << 8 | bytes[charsets[charset].big_endian ? i : width - 1 - i];
    return unit;
}

static void put_unit(enum charset charset, uint32_t unit, struct buf *out)
{
    size_t width = charsets[charset].unit_bytes;
    for (size_t i = 0; i < width; i++)
        buf_append_byte(out, unit >> 8 * (charsets[charset].big_endian ? width - 1 - i : i));
}

static struct character invalid_character(size_t length)
{
    return (struct character){TEXT_REPLACEMENT, length, true};
}

static struct character decode_wide(enum charset charset, struct span bytes)
{
    size_t width = charsets[charset].unit_bytes;
    if (bytes.length < width)
        return invalid_character(bytes.length);

    uint32_t unit = get_unit(charset, bytes.data);
    if (unit < 0xD800 || (unit > 0xDFFF && unit <= 0x10FFFF))
        return (struct character){unit, width, false};

    uint32_t low = width == 2 && bytes.length >= 4 ? get_unit(charset, bytes.data + 2) : 0;
    if (unit >= 0xDC00 || low < 0xDC00 || low > 0xDFFF)
        return invalid_character(width);
    return (struct character){0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00), 4, false};
}

struct character charset_decode(enum charset charset, struct span bytes)
{
    if (charsets[charset].unit_bytes > 1)
        return decode_wide(charset, bytes);

    uint32_t value = bytes.data[0];
    if (value < 0x80)
        return (struct character){value, 1, false};
    if (charset == CHARSET_WINDOWS_1252)
        return (struct character){value < 0xA0 ? windows_1252[value - 0x80] : value, 1, false};

    size_t length = text_decode_utf8(bytes, &value);
    return length > 0 ? (struct character){value, length, false} : invalid_character(1);
}

enum line_ending charset_decode_ending(enum charset charset, struct span bytes, size_t *out_length)
{
    size_t width = charsets[charset].unit_bytes;
    uint32_t first = bytes.length >= width ? get_unit(charset, bytes.data) : 0;
    if (first != '\n' && first != '\r') {
        *out_length = 0;
        return LINE_ENDING_NONE;
    }

    bool pair =
        first == '\r' && bytes.length >= 2 * width && get_unit(charset, bytes.data + width) == '\n';
    *out_length = pair ? 2 * width : width;
    return pair ? LINE_ENDING_CRLF : first == '\r' ? LINE_ENDING_CR : LINE_ENDING_LF;
}

const char *line_ending_text(enum line_ending ending)
{
    switch (ending) {
    case LINE_ENDING_LF:
        return "\n";
    case LINE_ENDING_CRLF:
        return "\r\n";
    case LINE_ENDING_CR:
        return "\r";
    default:
        return "";
    }
}

static int encode_windows_1252(uint32_t code_point, struct buf *out, struct err *err)
{
    if (code_point < 0x80 || (code_point >= 0xA0 && code_point <= 0xFF)) {
        buf_append_byte(out, code_point);
        return 0;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(windows_1252); i++) {
        if (windows_1252[i] == code_point) {
            buf_append_byte(out, 0x80 + i);
            return 0;
        }
    }

    OWNED_BUF shown = {0};
    text_encode_utf8(&shown, code_point);
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "The file is in windows-1252 (Latin-1), which has no \"%s\" (U+%04X), so it is "
                   "unchanged. Use another character or an escape, or first convert the file with "
                   "exec: iconv -f windows-1252 -t utf-8",
                   buf_string(&shown), code_point);
}

int charset_encode(enum charset charset, uint32_t code_point, struct buf *out, struct err *err)
{
    if (charset == CHARSET_WINDOWS_1252)
        return encode_windows_1252(code_point, out, err);

    if (charset == CHARSET_UTF8) {
        text_encode_utf8(out, code_point);
    } else if (charsets[charset].unit_bytes == 2 && code_point >= 0x10000) {
        put_unit(charset, 0xD800 + ((code_point - 0x10000) >> 10), out);
        put_unit(charset, 0xDC00 + (code_point & 0x3FF), out);
    } else {
        put_unit(charset, code_point, out);
    }
    return 0;
}

int charset_encode_text(enum charset charset, struct span text, struct buf *out, struct err *err)
{
    while (text.length > 0) {
        struct character character = charset_decode(CHARSET_UTF8, text);
        if (charset_encode(charset, character.value, out, err) < 0)
            return -1;
        text = span_slice(text, character.length, SIZE_MAX);
    }
    return out->failed ? err_no_memory(err) : 0;
}

/* A control character that neither text nor a terminal's log has a use for. */
static bool is_stray_control(uint32_t value)
{
    return value < '\a' || (value > '\r' && value < ' ' && value != '\x1A' && value != '\x1B');
}

/* One stray NUL doesn't make a source file binary, and nor do accents alone. */
static bool looks_binary(struct span sample)
{
    size_t controls = 0;
    size_t invalid = 0;
    for (size_t at = 0; at < sample.length;) {
        uint8_t byte = sample.data[at];
        size_t length = byte < 0x80 ? 1 : text_decode_utf8(span_slice(sample, at, 4), NULL);
        controls += is_stray_control(byte);
        invalid += length == 0;
        at += MAX(length, 1);
    }

    if (memchr(sample.data, '\0', sample.length))
        return (controls + invalid) * 100 > sample.length;
    return controls * (invalid > 0 ? 20 : 3) > sample.length;
}

/*
 * How many ASCII characters the sample has when read as UTF-16, or 0 if it can't be that. Nearly
 * any bytes decode, so it takes mostly ASCII, or the spaces and line ends that other scripts have.
 */
static size_t utf16_evidence(enum charset charset, struct span sample)
{
    size_t ascii = 0;
    size_t blanks = 0;
    size_t count = 0;
    for (size_t at = 0; at + 2 <= sample.length; count++) {
        struct character character = charset_decode(charset, span_slice(sample, at, 4));
        at += character.length;
        if (is_stray_control(character.value) || (character.invalid && at + 2 <= sample.length))
            return 0;
        ascii += character.value < 0x80;
        blanks += character.value == ' ' || character.value == '\n' || character.value == '\r';
    }
    bool likely = ascii >= 2 && (ascii * 4 >= count * 3 || (blanks > 0 && ascii * 64 >= count));
    return likely ? ascii : 0;
}

struct charset_guess charset_detect_part(struct span part, bool whole)
{
    if (looks_binary(span_slice(part, 0, SAMPLE_BYTES)))
        return (struct charset_guess){.binary = true};
    if (!whole)
        part.length -= text_cut_tail(part);

    size_t valid = 0;
    size_t invalid = 0;
    for (size_t at = 0; at < part.length; at++) {
        if (part.data[at] < 0x80)
            continue;
        size_t length = text_decode_utf8(span_slice(part, at, 4), NULL);
        valid += length > 0;
        invalid += length == 0;
        at += length > 0 ? length - 1 : 0;
    }

    /* Windows-1252 seldom forms UTF-8 by accident, so a little of that outweighs some damage. */
    return (struct charset_guess){
        .charset = valid * 4 >= invalid ? CHARSET_UTF8 : CHARSET_WINDOWS_1252,
        .ascii = valid + invalid == 0,
    };
}

struct charset_guess charset_detect(struct span head, bool whole)
{
    /* UTF-32LE comes first, since its mark starts with that of UTF-16LE. */
    static const enum charset marked[] = {CHARSET_UTF32LE, CHARSET_UTF32BE, CHARSET_UTF16LE,
                                          CHARSET_UTF16BE, CHARSET_UTF8};
    for (size_t i = 0; head.length > 0 && i < ARRAY_LENGTH(marked); i++) {
        struct character first = charset_decode(marked[i], head);
        if (first.value == 0xFEFF)
            return (struct charset_guess){.charset = marked[i], .bom_bytes = first.length};
    }

    struct span sample = span_slice(head, 0, SAMPLE_BYTES);
    if (memchr(sample.data, '\0', sample.length) && (!whole || head.length % 2 == 0)) {
        size_t little = utf16_evidence(CHARSET_UTF16LE, sample);
        size_t big = utf16_evidence(CHARSET_UTF16BE, sample);
        if (little > big * 2 || big > little * 2)
            return (struct charset_guess){.charset =
                                              little > big ? CHARSET_UTF16LE : CHARSET_UTF16BE};
    }
    return charset_detect_part(head, whole);
}
