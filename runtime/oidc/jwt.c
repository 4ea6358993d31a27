#include "runtime/oidc/jwt.h"

#include <ctype.h>

#include "runtime/base/text.h"

#define PART_COUNT 3

static bool is_base64url(uint8_t byte)
{
    return isalnum(byte) || byte == '-' || byte == '_';
}

static bool split(struct span text, struct span out_parts[PART_COUNT])
{
    size_t at = 0;
    for (size_t i = 0; i < PART_COUNT; i++) {
        if (i > 0 && !span_starts_with(span_slice(text, at++, 1), "."))
            return false;
        size_t start = at;
        while (at < text.length && is_base64url(text.data[at]))
            at++;
        if (at == start)
            return false;
        out_parts[i] = span_slice(text, start, at - start);
    }
    return at == text.length;
}

bool jwt_has_form(struct span text)
{
    struct span parts[PART_COUNT];
    return split(text, parts);
}

static int parse_part(struct span part, json_t **out_object)
{
    OWNED_BUF text = {0};
    struct err ignored;
    if (text_decode_base64(&text, part) < 0 ||
        json_parse(buf_span(&text), out_object, &ignored) < 0)
        return -1;
    return json_is_object(*out_object) ? 0 : -1;
}

int jwt_parse(struct span text, struct jwt *jwt)
{
    struct span parts[PART_COUNT];
    if (!split(text, parts) || parse_part(parts[0], &jwt->header) < 0)
        return -1;
    return parse_part(parts[1], &jwt->claims);
}

void jwt_free(struct jwt *jwt)
{
    json_decref(TAKE(jwt->header));
    json_decref(TAKE(jwt->claims));
}

bool jwt_next(struct span *rest, struct span *out_text)
{
    while (rest->length > 0) {
        size_t length = 0;
        while (length < rest->length &&
               (is_base64url(rest->data[length]) || rest->data[length] == '.'))
            length++;
        *out_text = span_slice(*rest, 0, length);
        *rest = span_slice(*rest, length + 1, SIZE_MAX);
        if (jwt_has_form(*out_text))
            return true;
    }
    return false;
}
