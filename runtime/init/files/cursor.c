#include "runtime/init/files/cursor.h"

uint32_t cursor_next(struct cursor *cursor)
{
    struct span rest = span_slice(cursor->bytes, cursor->place.offset, SIZE_MAX);
    struct character character = charset_decode(cursor->charset, rest);
    uint32_t token = character.value;
    size_t length = character.length;

    if (token == '\n' || token == '\r') {
        size_t ending_length;
        enum line_ending ending = charset_decode_ending(cursor->charset, rest, &ending_length);
        if (cursor->endings == ENDINGS_FOLDED ||
            (cursor->endings == ENDINGS_LF_FOLDED && ending != LINE_ENDING_CR)) {
            token = '\n';
            length = ending_length;
        } else if (token == '\n' && cursor->after_cr) {
            token = TOKEN_LF_AFTER_CR;
        }
        if (length == ending_length) {
            cursor->place.line++;
            cursor->place.line_offset = cursor->place.offset + length;
        }
    }
    cursor->after_cr = token == '\r';
    cursor->place.offset += length;
    cursor->count++;
    return token;
}

struct span cursor_find(struct cursor *cursor, uint32_t wanted)
{
    while (!cursor_at_end(cursor)) {
        size_t start = cursor->place.offset;
        if (token_as_shown(cursor_next(cursor)) == wanted)
            return span_slice(cursor->bytes, start, cursor->place.offset - start);
    }
    return span_of("", 0);
}

enum line_ending cursor_find_ending(struct cursor *cursor)
{
    size_t length;
    return charset_decode_ending(cursor->charset, cursor_find(cursor, '\n'), &length);
}
