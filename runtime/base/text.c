#include "runtime/base/text.h"

#include <ctype.h>
#include <errno.h>

static bool is_continuation(uint8_t byte)
{
    return (byte & 0xC0) == 0x80;
}

/* The length that a first byte announces, or 0 if it can't be one. */
static size_t announced_length(uint8_t byte)
{
    if (byte < 0x80)
        return 1;
    if (byte < 0xC2 || byte > 0xF4)
        return 0;
    return byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

size_t text_decode_utf8(struct span text, uint32_t *out_code_point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = text.length > 0 ? announced_length(text.data[0]) : 0;
    if (length == 0 || length > text.length)
        return 0;

    uint32_t value = length == 1 ? text.data[0] : text.data[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text.data[i]))
            return 0;
        value = value << 6 | (text.data[i] & 0x3F);
    }
    if (value < smallest[length] || value > 0x10FFFF || (value >= 0xD800 && value <= 0xDFFF))
        return 0;

    if (out_code_point)
        *out_code_point = value;
    return length;
}

void text_encode_utf8(struct buf *out, uint32_t code_point)
{
    static const uint8_t marks[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t length = code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    uint8_t bytes[4];
    for (size_t i = length - 1; i > 0; i--, code_point >>= 6)
        bytes[i] = 0x80 | (code_point & 0x3F);
    bytes[0] = (uint8_t)(marks[length] | code_point);
    buf_append(out, bytes, length);
}

/* The length of the well-formed text at the start. */
static size_t valid_prefix(struct span text, bool allow_nul)
{
    size_t at = 0;
    while (at < text.length && (allow_nul || text.data[at] != '\0')) {
        size_t length =
            text.data[at] < 0x80 ? 1 : text_decode_utf8(span_slice(text, at, SIZE_MAX), NULL);
        if (length == 0)
            break;
        at += length;
    }
    return at;
}

bool text_is_utf8(struct span text)
{
    return valid_prefix(text, true) == text.length;
}

size_t text_cut_tail(struct span text)
{
    for (size_t back = 1; back <= MIN(text.length, 3); back++) {
        uint8_t byte = text.data[text.length - back];
        if (!is_continuation(byte))
            return announced_length(byte) > back ? back : 0;
    }
    return 0;
}

size_t text_cut_head(struct span text)
{
    size_t count = 0;
    while (count < MIN(text.length, 3) && is_continuation(text.data[count]))
        count++;
    return count;
}

struct span text_skip_bom(struct span text)
{
    return span_starts_with(text, "\xEF\xBB\xBF") ? span_slice(text, 3, SIZE_MAX) : text;
}

bool text_append_valid(struct buf *out, struct span text)
{
    for (bool replaced = false;; replaced = true) {
        size_t length = valid_prefix(text, false);
        buf_append(out, text.data, length);
        if (length == text.length)
            return replaced;
        text_encode_utf8(out, TEXT_REPLACEMENT);
        text = span_slice(text, length + 1, SIZE_MAX);
    }
}

bool text_reorders(uint32_t code_point)
{
    return code_point == 0x061C || code_point == 0x200E || code_point == 0x200F ||
           (code_point >= 0x2028 && code_point <= 0x202E) ||
           (code_point >= 0x2066 && code_point <= 0x2069);
}

#define PLAIN_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+,-./:=@_"

void text_append_quoted(struct buf *out, const char *word)
{
    if (*word && word[strspn(word, PLAIN_BYTES)] == '\0') {
        buf_append_string(out, word);
        return;
    }
    buf_append_byte(out, '\'');
    for (; *word; word++) {
        if (strchr("'\\!", *word))
            buf_printf(out, "'\\%c'", *word);
        else
            buf_append_byte(out, (uint8_t)*word);
    }
    buf_append_byte(out, '\'');
}

void text_append_printable(struct buf *out, struct span text)
{
    while (text.length > 0) {
        uint32_t code_point = 0;
        size_t length = text_decode_utf8(text, &code_point);
        if (code_point < 0x20 || (code_point >= 0x7F && code_point < 0xA0)) {
            buf_printf(out, "\\x%02x", text.data[0]);
            length = 1;
        } else if (text_reorders(code_point)) {
            buf_printf(out, "\\u%04x", code_point);
        } else {
            buf_append(out, text.data, length);
        }
        text = span_slice(text, length, SIZE_MAX);
    }
}

void text_encode_base64(struct buf *out, struct span bytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t length = (bytes.length + 2) / 3 * 4;
    uint8_t *room = buf_reserve(out, length);
    if (!room)
        return;

    for (size_t at = 0; at < bytes.length; at += 3) {
        size_t count = MIN(bytes.length - at, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)bytes.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *room++ = i <= count ? digits[group >> (18 - 6 * i) & 0x3F] : '=';
    }
    buf_commit(out, length);
}

static int base64_value(uint8_t digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    if (digit == '+' || digit == '-')
        return 62;
    return digit == '/' || digit == '_' ? 63 : -1;
}

int text_decode_base64(struct buf *out, struct span text)
{
    uint8_t *room = buf_reserve(out, text.length / 4 * 3 + 3);
    if (!room)
        return 0;

    size_t length = 0;
    uint32_t bits = 0;
    unsigned bit_count = 0;
    bool padded = false;
    bool valid = true;
    for (size_t at = 0; valid && at < text.length; at++) {
        int value = base64_value(text.data[at]);
        if (value < 0) {
            padded |= text.data[at] == '=';
            valid = text.data[at] == '=' || isspace(text.data[at]);
            continue;
        }
        valid = !padded;
        bits = (bits << 6 | (uint32_t)value) & 0xFFFF;
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            room[length++] = (uint8_t)(bits >> bit_count);
        }
    }

    /* Six bits left over are a digit that belongs to no byte. */
    valid = valid && bit_count != 6;
    buf_commit(out, valid ? length : 0);
    return valid ? 0 : -1;
}

void text_encode_percent(struct buf *out, struct span bytes, const char *also_plain)
{
    for (size_t i = 0; i < bytes.length; i++) {
        uint8_t byte = bytes.data[i];
        if (isalnum(byte) || (byte != '\0' && (strchr("-._~", byte) || strchr(also_plain, byte))))
            buf_append_byte(out, byte);
        else
            buf_printf(out, "%%%02X", byte);
    }
}

void text_append_parameter(struct buf *query, const char *name, const char *value)
{
    buf_printf(query, "%s%s=", query->length > 0 ? "&" : "", name);
    text_encode_percent(query, span_of_string(value), "");
}

void text_decode_percent(struct buf *out, struct span text, bool plus_is_space)
{
    for (size_t i = 0; i < text.length; i++) {
        const uint8_t *at = text.data + i;
        if (*at == '%' && i + 2 < text.length && isxdigit(at[1]) && isxdigit(at[2])) {
            const char digits[] = {(char)at[1], (char)at[2], '\0'};
            buf_append_byte(out, (uint8_t)strtoul(digits, NULL, 16));
            i += 2;
        } else {
            buf_append_byte(out, plus_is_space && *at == '+' ? ' ' : *at);
        }
    }
}

void text_encode_hex(char *out, struct span bytes)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < bytes.length; i++) {
        *out++ = digits[bytes.data[i] >> 4];
        *out++ = digits[bytes.data[i] & 0xF];
    }
    *out = '\0';
}

/* Returns the end of the number that starts `text`, or NULL. */
static const char *read_u64(const char *text, uint64_t *out_value)
{
    char *end;
    errno = 0;
    *out_value = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && errno == 0 ? end : NULL;
}

int text_parse_u64(const char *text, uint64_t *out_value)
{
    uint64_t value;
    const char *end = read_u64(text, &value);
    if (!end || *end != '\0')
        return -1;
    *out_value = value;
    return 0;
}

int text_find_u64(const char *lines, const char *key, uint64_t *out_value)
{
    size_t length = strlen(key);
    for (const char *line = lines; *line != '\0';) {
        uint64_t value;
        if (strncmp(line, key, length) == 0 && isblank((unsigned char)line[length]) &&
            read_u64(line + length + strspn(line + length, " \t"), &value)) {
            *out_value = value;
            return 0;
        }
        line = strchrnul(line, '\n');
        line += *line == '\n';
    }
    return -1;
}

#define NEAREST_LENGTH_MAX 64

/* Levenshtein's, ignoring case. Both strings are at most NEAREST_LENGTH_MAX long. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t row[NEAREST_LENGTH_MAX + 1];
    size_t b_length = strlen(b);
    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;

    for (size_t i = 0; a[i] != '\0'; i++) {
        size_t diagonal = row[0];
        row[0] = i + 1;
        for (size_t j = 0; j < b_length; j++) {
            size_t replace =
                diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));
            diagonal = row[j + 1];
            row[j + 1] = MIN(replace, MIN(row[j], row[j + 1]) + 1);
        }
    }
    return row[b_length];
}

void text_nearest_offer(struct text_nearest *nearest, const char *candidate)
{
    const char *wanted = nearest->wanted;
    size_t shorter = MIN(strlen(wanted), strlen(candidate));
    size_t longer = MAX(strlen(wanted), strlen(candidate));
    if (longer > NEAREST_LENGTH_MAX)
        return;

    /* "timeout" for "timeout_seconds" is many edits, but as likely a slip as one. */
    bool contained =
        shorter >= 3 && (strcasestr(candidate, wanted) || strcasestr(wanted, candidate));
    size_t distance = edit_distance(wanted, candidate);
    if (contained)
        distance = MIN(distance, 2);
    else if (distance > (longer + 1) / 2 + (shorter > 2 && tolower(*wanted) == tolower(*candidate)))
        return;

    if (!nearest->best || distance < nearest->distance) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}
