#include "integrations/cli/clients/scanner.h"

#include <regex.h>

#include "runtime/base/text.h"

static bool is_in(int byte, const char *set)
{
    return byte > 0 && strchr(set, byte);
}

struct scanner scanner_of(struct span text, struct err *err)
{
    return (struct scanner){text, text.length - text_skip_bom(text).length, 0, err};
}

bool scanner_sees(const struct scanner *scanner, const char *word)
{
    return span_starts_with(span_slice(scanner->text, scanner->at, SIZE_MAX), word);
}

bool scanner_take(struct scanner *scanner, const char *word)
{
    if (!scanner_sees(scanner, word))
        return false;
    scanner->at += strlen(word);
    return true;
}

struct span scanner_take_any(struct scanner *scanner, const char *set)
{
    size_t start = scanner->at;
    while (is_in(scanner_peek(scanner), set))
        scanner->at++;
    return span_slice(scanner->text, start, scanner->at - start);
}

void scanner_skip_line(struct scanner *scanner)
{
    while (scanner_peek(scanner) != SCANNER_END && scanner_peek(scanner) != '\n' &&
           !scanner_sees(scanner, "\r\n"))
        scanner->at++;
}

void scanner_record(const struct scanner *scanner, const char *what)
{
    size_t line = 1;
    for (size_t i = 0; i < scanner->at; i++)
        line += scanner->text.data[i] == '\n';
    err_record(scanner->err, ERR_INVALID_ARGUMENT, "line %zu: %s", line, what);
}

/* Compiling takes far longer than matching, and one pattern serves a whole file. */
static const regex_t *compile(const char *pattern)
{
    static regex_t compiled;
    static const char *source;
    if (source == pattern)
        return &compiled;
    if (source)
        regfree(&compiled);
    source = regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) == 0 ? pattern : NULL;
    return source ? &compiled : NULL;
}

int scanner_read_word(struct scanner *scanner, const char *set, const char *pattern,
                      json_t **out_value)
{
    OWNED_BUF word = {0};
    buf_append_byte(&word, '\0');
    buf_append_span(&word, scanner_take_any(scanner, set));
    const regex_t *expression = compile(pattern);
    if (word.failed || !expression)
        return err_no_memory(scanner->err);
    if (regexec(expression, buf_string(&word) + 1, 0, NULL, 0) != 0)
        return scanner_fail(scanner, "expected a value");
    *out_value = json_stringn(buf_string(&word), word.length);
    return *out_value ? 0 : err_no_memory(scanner->err);
}

const char *lines_ending(struct span text)
{
    const uint8_t *end = memchr(text.data, '\n', text.length);
    return end && end > text.data && end[-1] == '\r' ? "\r\n" : "\n";
}

struct span lines_indent(struct span text, size_t at)
{
    const uint8_t *before = memrchr(text.data, '\n', at);
    struct scanner scanner = {.text = text, .at = before ? (size_t)(before - text.data) + 1 : 0};
    return scanner_take_any(&scanner, " \t");
}

bool lines_starts_at(struct span text, size_t at)
{
    at = lines_back_over(text, at, " \t");
    return at == 0 || text.data[at - 1] == '\n';
}

size_t lines_back_over(struct span text, size_t at, const char *set)
{
    while (at > 0 && is_in(text.data[at - 1], set))
        at--;
    return at;
}

void lines_splice(struct buf *text, size_t start, size_t end, const struct buf *with)
{
    struct buf joined = {0};
    buf_append_span(&joined, span_slice(buf_span(text), 0, start));
    buf_append_span(&joined, buf_span(with));
    buf_append_span(&joined, span_slice(buf_span(text), end, SIZE_MAX));
    joined.failed |= text->failed || with->failed;
    buf_free(text);
    *text = joined;
}

void lines_cut(struct buf *text, size_t start, size_t end)
{
    lines_splice(text, start, end, &(struct buf){0});
}
