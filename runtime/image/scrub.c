#include "runtime/image/scrub.h"

#include <strings.h>

#define BLANKS " \t"
#define URL_ENDS " \t\r\n\"<>"

static const char *const secret_endings[] = {
    "password",  "passwd",     "passphrase", "_pass",      "_pw",     "token",
    "_pat",      "secret",     "_auth",      "apikey",     "api_key", "api-key",
    "secretkey", "secret_key", "accesskey",  "access_key", NULL,
};

static const char *const npm_settings[] = {"registry", "prefix", NULL};
static const char *const pip_settings[] = {"index-url", "index_url", "trusted-host", "trusted_host",
                                           NULL};

static bool is_one_of(uint8_t byte, const char *set)
{
    return byte != '\0' && strchr(set, byte);
}

/* The first index from `start` on whose byte is in `set`, or the length. */
static size_t find_any(struct span text, size_t start, const char *set)
{
    while (start < text.length && !is_one_of(text.data[start], set))
        start++;
    return start;
}

/* The first index from `start` on whose byte is not in `set`, or the length. */
static size_t skip_any(struct span text, size_t start, const char *set)
{
    while (start < text.length && is_one_of(text.data[start], set))
        start++;
    return start;
}

static bool contains(struct span text, const char *part)
{
    return memmem(text.data, text.length, part, strlen(part));
}

static bool is_binary(struct span text)
{
    return memchr(text.data, '\0', text.length);
}

/* Whether `text` ends with any of `endings`, in either case. */
static bool ends_with_any(struct span text, const char *const *endings)
{
    for (; *endings; endings++) {
        size_t length = strlen(*endings);
        if (text.length >= length &&
            strncasecmp((const char *)text.data + text.length - length, *endings, length) == 0)
            return true;
    }
    return false;
}

/* How many bytes at the start of `rest`, which follows "://", are "user:password@". */
static size_t credentials_length(struct span rest)
{
    size_t end = find_any(rest, 0, "/" URL_ENDS);

    /* A colon that no port follows starts a password, which may hold an unescaped slash. */
    const uint8_t *colon = memrchr(rest.data, ':', end);
    if (colon && rest.data[0] != '[' && !memchr(rest.data, '@', end)) {
        size_t port = (size_t)(colon - rest.data) + 1;
        if (port == end || skip_any(rest, port, "0123456789") < end)
            end = find_any(rest, end, "@" URL_ENDS) + 1;
    }

    const uint8_t *at = memrchr(rest.data, '@', MIN(end, rest.length));
    return at ? (size_t)(at - rest.data) + 1 : 0;
}

void scrub_urls(struct buf *out, struct span text)
{
    const char *mark = "://";
    bool is_text = !is_binary(text);
    for (const uint8_t *found;
         is_text && (found = memmem(text.data, text.length, mark, strlen(mark)));) {
        size_t kept = (size_t)(found - text.data) + strlen(mark);
        buf_append(out, text.data, kept);
        text = span_slice(text, kept, SIZE_MAX);
        for (size_t length; (length = credentials_length(text)) > 0;)
            text = span_slice(text, length, SIZE_MAX);
    }
    buf_append_span(out, text);
}

/* Splits off the first line, with its newline. */
static struct span take_line(struct span *text)
{
    struct span line = span_slice(*text, 0, find_any(*text, 0, "\n") + 1);
    *text = span_slice(*text, line.length, SIZE_MAX);
    return line;
}

static struct span trim_end(struct span text)
{
    while (text.length > 0 && is_one_of(text.data[text.length - 1], BLANKS))
        text.length--;
    return text;
}

/* Empties the values in `name = value`, `name = "value"` and apt's `name "value";`. */
static void append_without_secrets(struct buf *out, struct span line)
{
    for (size_t sign = 0; (sign = find_any(line, sign, "=\"")) < line.length;) {
        if (!ends_with_any(trim_end(span_slice(line, 0, sign)), secret_endings)) {
            sign++;
            continue;
        }

        size_t value = line.data[sign] == '=' ? skip_any(line, sign + 1, BLANKS) : sign;
        bool quoted = value < line.length && line.data[value] == '"';
        buf_append(out, line.data, value + quoted);
        line =
            span_slice(line, find_any(line, value + quoted, quoted ? "\"\r\n" : "\r\n"), SIZE_MAX);
        sign = 1;
    }
    buf_append_span(out, line);
}

/* Of an INI file, keeps the headings and the settings whose names end with one of `settings`. */
static void append_settings(struct buf *out, struct span text, const char *const *settings)
{
    bool keep = false;
    while (text.length > 0) {
        struct span line = take_line(&text);
        size_t indent = skip_any(line, 0, BLANKS);
        size_t sign = find_any(line, 0, "=");
        if (indent == line.length || is_one_of(line.data[indent], "#;\r\n"))
            continue;

        /* An indented line with no name of its own goes on with the value above it. */
        if (line.data[indent] == '[')
            keep = true;
        else if (sign < line.length || indent == 0)
            keep = ends_with_any(trim_end(span_slice(line, 0, sign)), settings);
        if (keep)
            append_without_secrets(out, line);
    }
}

bool scrub_config(struct buf *out, const char *name, struct span text)
{
    if (contains(text, "PRIVATE KEY-----") || contains(text, "PRIVATE KEY BLOCK-----"))
        return false;

    OWNED_BUF kept = {0};
    if (strcmp(name, "npmrc") == 0)
        append_settings(&kept, text, npm_settings);
    else if (strcmp(name, "pip.conf") == 0)
        append_settings(&kept, text, pip_settings);
    else if (is_binary(text))
        buf_append_span(&kept, text);
    else
        while (text.length > 0)
            append_without_secrets(&kept, take_line(&text));

    out->failed |= kept.failed;
    scrub_urls(out, buf_span(&kept));
    return true;
}
