/* The encodings that people save text in: telling them apart, and converting characters. */
#pragma once

#include "runtime/base/err.h"
#include "runtime/base/text.h"

/* These cross the wire by number. */
enum charset {
    CHARSET_UTF8 = 0,
    CHARSET_WINDOWS_1252 = 1, /* also stands for Latin-1, all of whose letters it has */
    CHARSET_UTF16LE = 2,
    CHARSET_UTF16BE = 3,
    CHARSET_UTF32LE = 4,
    CHARSET_UTF32BE = 5,
    CHARSET_COUNT
};

/* Bits, so that they make a set. */
enum line_ending {
    LINE_ENDING_NONE = 0,
    LINE_ENDING_LF = 1 << 0,
    LINE_ENDING_CRLF = 1 << 1,
    LINE_ENDING_CR = 1 << 2,
};

struct charset_guess {
    enum charset charset;
    size_t bom_bytes;
    bool binary;
    bool ascii; /* so far: later bytes may yet show that it isn't UTF-8 */
};

/* Judges by the start of a file. `whole` says that nothing follows it. */
struct charset_guess charset_detect(struct span head, bool whole);
/* Judges by any later part, which can only tell UTF-8, Windows-1252 and binary apart. */
struct charset_guess charset_detect_part(struct span part, bool whole);

const char *charset_name(enum charset charset);
/* 1, 2 or 4: every character takes a multiple of it. */
size_t charset_unit_bytes(enum charset charset);

struct character {
    uint32_t value;
    uint8_t length; /* in the file */
    bool invalid;   /* then `value` is U+FFFD */
};

/* The first character of `bytes`, which may not be empty. */
struct character charset_decode(enum charset charset, struct span bytes);
/* The line ending that starts `bytes`, if any, and its length. */
enum line_ending charset_decode_ending(enum charset charset, struct span bytes, size_t *out_length);
/* In ASCII: "\n", "\r\n", "\r" or "". */
const char *line_ending_text(enum line_ending ending);

/* Fails, with advice, if the charset has no such character. */
int charset_encode(enum charset charset, uint32_t code_point, struct buf *out, struct err *err);
/* The same for each character of UTF-8 text. */
int charset_encode_text(enum charset charset, struct span text, struct buf *out, struct err *err);
