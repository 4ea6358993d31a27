#include "runtime/json/outline.h"

/* Just past the quote that ends the string at `start`, or the end of `text`. */
static size_t skip_string(struct span text, size_t start)
{
    for (size_t at = start + 1; at < text.length; at++) {
        const uint8_t *quote = memchr(text.data + at, '"', text.length - at);
        if (!quote)
            break;
        at = (size_t)(quote - text.data);
        size_t backslashes = 0;
        while (text.data[at - 1 - backslashes] == '\\')
            backslashes++;
        if (backslashes % 2 == 0)
            return at + 1;
    }
    return text.length;
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static void abridge(struct span text, size_t kept_depth, size_t string_bytes, struct buf *out)
{
    size_t depth = 0;
    for (size_t at = 0, end; at < text.length && out->length <= JSON_OUTLINE_MAX; at = end) {
        uint8_t byte = text.data[at];
        end = byte == '"' ? skip_string(text, at) : at + 1;
        if ((byte == '}' || byte == ']') && depth > 0)
            depth--;
        bool is_kept = depth <= kept_depth;
        if (byte == '{' || byte == '[')
            depth++;

        if (!is_kept || (is_space(byte) && at > 0 && is_space(text.data[at - 1])))
            continue;
        if (byte == '"' && end - at > string_bytes + 2)
            buf_append_string(out, "\"\"");
        else
            buf_append_span(out, span_slice(text, at, end - at));
    }
}

int json_outline(struct span text, size_t depth, size_t string_bytes, json_t **out_value,
                 struct err *err)
{
    OWNED_BUF kept = {0};
    abridge(text, depth, string_bytes, &kept);
    if (kept.failed)
        return err_no_memory(err);
    if (kept.length > JSON_OUTLINE_MAX)
        return err_set(err, ERR_LIMIT, "it has too many members");
    if (json_parse(buf_span(&kept), out_value, err) == 0)
        return 0;

    /* For the true line of the mistake, where that is cheap. */
    OWNED_JSON *unused = NULL;
    if (text.length <= JSON_OUTLINE_MAX)
        json_parse(text, &unused, err);
    return -1;
}
