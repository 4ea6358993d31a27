/* Steps through text in memory by tokens: code points, with line endings folded as asked. */
#pragma once

#include "runtime/init/files/charset.h"

/* Differs from '\n', so that exact text never matches half of a CRLF. */
#define TOKEN_LF_AFTER_CR 0x110000

enum endings {
    ENDINGS_EXACT,
    ENDINGS_FOLDED,    /* each is one '\n' */
    ENDINGS_LF_FOLDED, /* but a lone CR stays what it is */
};

struct place {
    size_t offset;
    size_t line; /* from 1 */
    size_t line_offset;
};

struct cursor {
    struct span bytes;
    enum charset charset;
    enum endings endings;
    struct place place;
    size_t count; /* of the tokens passed */
    bool after_cr;
};

static inline struct cursor cursor_of(struct span bytes, enum charset charset, enum endings endings)
{
    return (struct cursor){bytes, charset, endings, .place.line = 1};
}

static inline bool cursor_at_end(const struct cursor *cursor)
{
    return cursor->place.offset >= cursor->bytes.length;
}

/* A NUL is shown as U+FFFD, so that is what a reader will ask to replace. */
static inline uint32_t token_as_shown(uint32_t token)
{
    return token == '\0' ? TEXT_REPLACEMENT : token;
}

/* Not at the end. */
uint32_t cursor_next(struct cursor *cursor);

/* Moves just past the next token that is shown as `wanted`. Returns its bytes, or none at the end.
 */
struct span cursor_find(struct cursor *cursor, uint32_t wanted);
/* The same for a line ending, with ENDINGS_FOLDED. */
enum line_ending cursor_find_ending(struct cursor *cursor);
