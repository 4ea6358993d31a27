#include "runtime/gateway/opening.h"

#include <ctype.h>
#include <strings.h>

/* HTTP/2 without TLS, as gRPC speaks it. It has no Host line to check. */
static const char http2_preface[] = "PRI * HTTP/2";
static const char tls_handshake[] = "\x16\x03";

static const char *const everyday_methods[] = {
    "GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "CONNECT ", "TRACE ",
};

/* Whether they agree for as long as both go. */
static bool agrees_with(struct span bytes, const char *start)
{
    return memcmp(bytes.data, start, MIN(bytes.length, strlen(start))) == 0;
}

static bool is_token(uint8_t byte)
{
    return isalnum(byte) || (byte != '\0' && strchr("!#$%&'*+-.^_`|~", byte));
}

/* Looks for HTTP's version, up to the end of the line. `without` is the result if it has none. */
static enum opening find_version(struct span line, enum opening without)
{
    for (size_t i = 0; i < line.length; i++) {
        if (line.data[i] == '\0')
            return OPENING_OTHER;
        if (line.data[i] == '\n')
            return without;
        struct span word = span_slice(line, i + 1, strlen("HTTP/"));
        if (isspace(line.data[i]) && word.length == strlen("HTTP/") &&
            strncasecmp((const char *)word.data, "HTTP/", word.length) == 0)
            return OPENING_HTTP;
    }
    return OPENING_UNCLEAR;
}

static enum opening classify_line(struct span line)
{
    size_t method_bytes = 0;
    while (method_bytes < line.length && is_token(line.data[method_bytes]))
        method_bytes++;
    struct span rest = span_slice(line, method_bytes, SIZE_MAX);
    if (rest.length > 0 && !isspace(rest.data[0]))
        return OPENING_OTHER;

    enum opening found = find_version(rest, OPENING_OTHER);
    if (found != OPENING_UNCLEAR)
        return found;

    for (size_t i = 0; i < ARRAY_LENGTH(everyday_methods); i++)
        if (agrees_with(line, everyday_methods[i]))
            return OPENING_LIKELY_WEB;
    return span_starts_with(rest, " /") ? OPENING_LIKELY_WEB : OPENING_UNCLEAR;
}

enum opening opening_classify(struct span first_bytes)
{
    if (span_starts_with(first_bytes, tls_handshake))
        return OPENING_TLS;
    /* To a web server, this is a method like any other. */
    if (span_starts_with(first_bytes, "SSH-2.0-") || span_starts_with(first_bytes, "SSH-1.99-"))
        return find_version(first_bytes, OPENING_SSH);
    if (span_starts_with(first_bytes, http2_preface))
        return OPENING_OTHER;
    if (first_bytes.length == 0 || agrees_with(first_bytes, tls_handshake) ||
        agrees_with(first_bytes, http2_preface))
        return OPENING_LIKELY_WEB;

    size_t blank_bytes = 0;
    while (blank_bytes < first_bytes.length && isspace(first_bytes.data[blank_bytes]))
        blank_bytes++;
    return classify_line(span_slice(first_bytes, blank_bytes, SIZE_MAX));
}
