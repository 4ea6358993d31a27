/* Text from outside: UTF-8, base64, numbers, and near misses. */
#pragma once

#include "runtime/base/buf.h"

#define TEXT_REPLACEMENT 0xFFFD

/*
 * The length of the well-formed UTF-8 character that starts `text`, with its value in
 * `out_code_point` (which may be NULL). 0 if `text` is empty, or starts with anything else.
 */
size_t text_decode_utf8(struct span text, uint32_t *out_code_point);
void text_encode_utf8(struct buf *out, uint32_t code_point);
bool text_is_utf8(struct span text);

/* How many bytes at the end (0 to 3) are the start of a character that was cut. */
size_t text_cut_tail(struct span text);
/* How many bytes at the start (0 to 3) are the rest of a character that was cut. */
size_t text_cut_head(struct span text);

/* Without a leading UTF-8 byte order mark. */
struct span text_skip_bom(struct span text);

/* Appends `text` with U+FFFD for each NUL and invalid byte. Returns whether there were any. */
bool text_append_valid(struct buf *out, struct span text);
/* Whether it changes the order in which its neighbours are shown, or breaks their line. */
bool text_reorders(uint32_t code_point);
/*
 * Appends `text` for a terminal or a log: control characters and invalid bytes become \xNN, and
 * those that reorder \uNNNN.
 */
void text_append_printable(struct buf *out, struct span text);

/* Appends `word` so that any shell reads it as one, in quotes if it needs them. */
void text_append_quoted(struct buf *out, const char *word);

void text_encode_base64(struct buf *out, struct span bytes);
/*
 * Takes both alphabets, white space and missing padding. Returns -1 for anything else. A lack of
 * memory shows only in `out`, so that the text isn't blamed for it.
 */
int text_decode_base64(struct buf *out, struct span text);

/* Escapes, for a URL, all but letters, digits, "-._~" and the bytes of `also_plain`. */
void text_encode_percent(struct buf *out, struct span bytes, const char *also_plain);
/* Appends `name=value` to a URL's query or a form, which has no "?" in front. */
void text_append_parameter(struct buf *query, const char *name, const char *value);
/* Undoes a URL's escapes. A "%" that starts none stands for itself, as in browsers. */
void text_decode_percent(struct buf *out, struct span text, bool plus_is_space);

/* `out` holds 2 * length + 1 characters. */
void text_encode_hex(char *out, struct span bytes);

/* A decimal number that is all of `text`. Returns -1 for anything else, or on overflow. */
int text_parse_u64(const char *text, uint64_t *out_value);
/* The number in the line "`key` 123" of a file such as memory.stat. Returns -1 if absent. */
int text_find_u64(const char *lines, const char *key, uint64_t *out_value);

/* Finds the candidate that `wanted` is most likely a slip for. Start with `{.wanted = ...}`. */
struct text_nearest {
    const char *wanted;
    const char *best; /* NULL while none is near enough */
    size_t distance;
};
void text_nearest_offer(struct text_nearest *nearest, const char *candidate);
