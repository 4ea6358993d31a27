#include "integrations/remote/url.h"

#include <ctype.h>
#include <strings.h>

#include "integrations/remote/protocol.h"

#define EXAMPLE "wss://paddock.example.org/mcp"

static const struct scheme {
    const char *given;
    const char *meant;
} schemes[] = {
    {"ws://", "http://"},
    {"wss://", "https://"},
    {"http://", "http://"},
    {"https://", "https://"},
};

static const struct scheme *take_scheme(struct span *text)
{
    for (size_t i = 0; i < ARRAY_LENGTH(schemes); i++) {
        size_t length = strlen(schemes[i].given);
        if (text->length >= length &&
            strncasecmp((const char *)text->data, schemes[i].given, length) == 0) {
            *text = span_slice(*text, length, SIZE_MAX);
            return &schemes[i];
        }
    }
    return NULL;
}

static bool take_end(struct span *path, const char *end)
{
    size_t length = strlen(end);
    if (path->length < length || memcmp(path->data + path->length - length, end, length) != 0)
        return false;
    path->length -= length;
    return true;
}

static int parse_prefix(struct span path, char *out_prefix, struct err *err)
{
    take_end(&path, "/");
    if (!take_end(&path, "/mcp") && !take_end(&path, "/v1/tools"))
        take_end(&path, "/v1/stream");

    if (path.length > URL_PREFIX_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT, "The URL's path is over %d bytes.",
                       URL_PREFIX_MAX);
    for (size_t i = 0; i < path.length; i++)
        if (!isgraph(path.data[i]))
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "The URL's path has a blank or a byte that needs a %% escape.");
    memcpy(out_prefix, path.data, path.length);
    out_prefix[path.length] = '\0';
    return 0;
}

int url_parse(struct span text, struct url *out_url, struct err *err)
{
    const struct scheme *scheme = take_scheme(&text);
    if (!scheme)
        return err_set(
            err, ERR_INVALID_ARGUMENT,
            "The URL must start with wss://, ws://, https:// or http://, as in " EXAMPLE);
    if (memchr(text.data, '?', text.length) || memchr(text.data, '#', text.length))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The URL can't have a query or a fragment. Use --tools, --policy "
                       "and " REMOTE_TOKEN_VARIABLE " instead.");

    const uint8_t *slash = memchr(text.data, '/', text.length);
    struct span authority = span_slice(text, 0, slash ? (size_t)(slash - text.data) : SIZE_MAX);
    if (memchr(authority.data, '@', authority.length))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The URL can't have a user or a password, since other users can see "
                       "arguments. Put the token in " REMOTE_TOKEN_VARIABLE ".");

    struct url url;
    OWNED_BUF origin = {0};
    buf_append_string(&origin, scheme->meant);
    buf_append_span(&origin, authority);
    if (site_origin_parse(buf_span(&origin), &url.origin) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The URL's host or port is not valid. It should look like " EXAMPLE);
    if (parse_prefix(span_slice(text, authority.length, SIZE_MAX), url.prefix, err) < 0)
        return -1;
    *out_url = url;
    return 0;
}
