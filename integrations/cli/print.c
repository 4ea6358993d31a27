#include "integrations/cli/print.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#define LINE_WIDTH 100

/* NULL if memory ran out. */
PRINTF_LIKE(1, 0) static char *format_text(const char *format, va_list arguments)
{
    char *text;
    return vasprintf(&text, format, arguments) < 0 ? NULL : text;
}

void print_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    OWNED char *message = format_text(format, arguments);
    va_end(arguments);

    OWNED_BUF text = {0};
    const char *line = message ? message : "Out of memory.";
    do {
        size_t length = strcspn(line, "\n");
        buf_append_string(&text, text.length == 0 ? "paddock: " : "  ");
        text_append_printable(&text, span_of(line, length));
        buf_append_byte(&text, '\n');
        line += length + (line[length] == '\n');
    } while (*line);
    fd_write_all(STDERR_FILENO, buf_span(&text));
}

void print_warnings(const json_t *warnings)
{
    for (size_t i = 0; i < json_array_size(warnings); i++)
        print_error("Warning: %s", json_string_value(json_array_get(warnings, i)) ?: "");
}

/* A program that reads our stderr gets a command's bytes and no others. */
void print_host_warnings(const json_t *warnings)
{
    size_t count = json_array_size(warnings);
    if (!isatty(STDERR_FILENO))
        return;
    if (count > 1)
        print_error("There are %zu warnings about this host. See: paddock doctor", count);
    else
        print_warnings(warnings);
}

void print_plain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    OWNED char *text = format_text(format, arguments);
    va_end(arguments);

    OWNED_BUF shown = {0};
    text_append_printable(&shown, span_of_string(text));
    puts(buf_string(&shown));
}

int print_each(const json_t *array, const char *key)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *element = json_array_get(array, i);
        print_plain("%s", json_string_value(key ? json_object_get(element, key) : element) ?: "");
    }
    return 0;
}

/* How much of `text` goes on this line: whole words, and at least one. */
static size_t fitting_length(const char *text, size_t width)
{
    size_t length = strcspn(text, "\n");
    if (length <= width)
        return length;
    const char *space = memrchr(text, ' ', width + 1);
    return space ? (size_t)(space - text) : strcspn(text, " \n");
}

void print_wrapped(size_t column, const char *text)
{
    OWNED_BUF out = {0};
    do {
        size_t length = fitting_length(text, LINE_WIDTH - MIN(column, LINE_WIDTH / 2));
        if (out.length > 0)
            buf_printf(&out, "%*s", (int)column, "");
        text_append_printable(&out, span_of(text, length));
        buf_append_byte(&out, '\n');
        text += length + (text[length] != '\0');
    } while (*text);
    fputs(buf_string(&out), stdout);
}

static int print_json_as(const json_t *value, size_t layout, struct err *err)
{
    OWNED char *text = json_dumps(value, layout | JSON_ENCODE_ANY | json_exact_precision(value));
    if (!text)
        return err_no_memory(err);

    /* JSON lets these stand unescaped, and some terminals obey them. */
    for (struct span rest = span_of_string(text); rest.length > 0;) {
        uint32_t code_point = 0;
        size_t length = text_decode_utf8(rest, &code_point) ?: 1;
        if ((code_point >= 0x7F && code_point < 0xA0) || text_reorders(code_point))
            printf("\\u%04x", code_point);
        else
            fwrite_unlocked(rest.data, 1, length, stdout);
        rest = span_slice(rest, length, SIZE_MAX);
    }
    putchar('\n');
    return 0;
}

int print_json(const json_t *value, struct err *err)
{
    return print_json_as(value, isatty(STDOUT_FILENO) ? JSON_INDENT(2) : JSON_COMPACT, err);
}

int print_json_indented(const json_t *value, struct err *err)
{
    return print_json_as(value, JSON_INDENT(2), err);
}

int print_json_member(const char *key, const json_t *value, struct err *err)
{
    OWNED_JSON *only = json_pack("{sO?}", key, value);
    return only ? print_json(only, err) : err_no_memory(err);
}

int print_flush(struct err *err)
{
    if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE)
        return err_from_errno(err, "write to stdout");
    return 0;
}
