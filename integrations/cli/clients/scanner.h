/* What the readers and editors of JSON and TOML share: a place in a text, and its lines. */
#pragma once

#include "runtime/json/json.h"

#define SCANNER_END (-1)

struct scanner {
    struct span text;
    size_t at;
    unsigned depth; /* of the value that is being read */
    struct err *err;
};

/* It starts after a byte order mark. */
struct scanner scanner_of(struct span text, struct err *err);

static inline int scanner_peek(const struct scanner *scanner)
{
    return scanner->at < scanner->text.length ? scanner->text.data[scanner->at] : SCANNER_END;
}

/* Whether `word` comes next. The second also moves past it. */
bool scanner_sees(const struct scanner *scanner, const char *word);
bool scanner_take(struct scanner *scanner, const char *word);
/* Moves past all bytes that are in `set`, and returns them. */
struct span scanner_take_any(struct scanner *scanner, const char *set);
/* Moves to the "\n" or "\r\n" that ends this line, or to the end of the text. */
void scanner_skip_line(struct scanner *scanner);

/* "line N: `what`". It evaluates to -1. */
#define scanner_fail(scanner, what) (scanner_record(scanner, what), err_failure())
void scanner_record(const struct scanner *scanner, const char *what);

/*
 * Reads a number or the like: as many bytes of `set` as there are, which must match `pattern`, an
 * extended regular expression. It gives the form that `struct format` describes.
 */
int scanner_read_word(struct scanner *scanner, const char *set, const char *pattern,
                      json_t **out_value);

/* "\r\n" if the first line ends so, and otherwise "\n". */
const char *lines_ending(struct span text);
/* The spaces and tabs at the start of the line that holds `at`. */
struct span lines_indent(struct span text, size_t at);
/* Whether only those come before `at`. */
bool lines_starts_at(struct span text, size_t at);
/* Where the run of bytes in `set` starts that ends at `at`. */
size_t lines_back_over(struct span text, size_t at, const char *set);

/* Puts `with` in place of the bytes from `start` to `end`. Its `failed` carries over. */
void lines_splice(struct buf *text, size_t start, size_t end, const struct buf *with);
void lines_cut(struct buf *text, size_t start, size_t end);
