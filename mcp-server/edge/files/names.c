#include "mcp-server/edge/files/names.h"

#include <strings.h>

#include <ctype.h>

#include "runtime/base/text.h"

int names_unescape(struct buf *out, struct span text)
{
    text_decode_percent(out, text, false);
    bool has_nul = strlen(buf_string(out)) < out->length;
    return !out->failed && !has_nul && text_is_utf8(buf_span(out)) ? 0 : -1;
}

void names_put_disposition(struct buf *out, struct span name)
{
    /* For clients that lack RFC 8187. They disagree on escapes, so this has none. */
    buf_append_string(out, "Content-Disposition: attachment; filename=\"");
    for (size_t i = 0; i < name.length; i++) {
        uint8_t byte = name.data[i];
        bool continues_character = (byte & 0xC0) == 0x80;
        if (!continues_character)
            buf_append_byte(out, byte < ' ' || byte > '~' || strchr("\"\\%/", byte) ? '_' : byte);
    }
    buf_append_string(out, "\"; filename*=UTF-8''");
    text_encode_percent(out, name, "");
    buf_append_string(out, "\r\n");
}

/* Takes the digits that start `text`, and returns whether there are any. */
static bool take_number(struct span *text, uint64_t *out_value)
{
    size_t count = 0;
    uint64_t value = 0;
    for (; count < text->length && isdigit(text->data[count]); count++)
        value = value < INT64_MAX / 10 ? value * 10 + (text->data[count] - '0') : INT64_MAX;
    *text = span_slice(*text, count, SIZE_MAX);
    *out_value = value;
    return count > 0;
}

bool names_parse_range(struct span text, struct byte_range *out_range)
{
    const size_t unit_length = strlen("bytes=");
    if (text.length < unit_length ||
        strncasecmp((const char *)text.data, "bytes=", unit_length) != 0)
        return false;
    text = span_slice(text, unit_length, SIZE_MAX);

    uint64_t first, last;
    bool has_first = take_number(&text, &first);
    if (!span_starts_with(text, "-"))
        return false;
    text = span_slice(text, 1, SIZE_MAX);
    bool has_last = take_number(&text, &last);
    if (text.length > 0 || (!has_first && !has_last) || (has_last && last < first))
        return false;

    uint64_t length = !has_first ? last : has_last ? last - first + 1 : INT64_MAX;
    *out_range = (struct byte_range){!has_first, first, MIN(length, INT64_MAX)};
    return true;
}
