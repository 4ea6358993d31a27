/* Which requests may carry a secret. */
#include "runtime/gateway/secrets/secret.h"

bool secret_goes_to(const struct secret *secret, const struct host_name *name, uint16_t port)
{
    for (size_t i = 0; i < secret->host_count && !secret->exposed; i++)
        if (rule_matches_name(&secret->hosts[i], name, port))
            return true;
    return false;
}

/*
 * Servers differ in what they decode, how often, and what they take for a separator. So a path is
 * not normalised here: it is refused if any of them might read it as a step up.
 */
static bool may_climb(struct span path)
{
    /* A dot, the slashes, a second round of decoding, a NUL, overlong UTF-8, and IIS's form. */
    static const char *const escapes[] = {"%2e", "%2f", "%5c", "%25", "%00",
                                          "%c0", "%c1", "%u",  "\\",  "#"};
    bool only_dots = true;
    size_t dots = 0;
    for (size_t at = 0; at < path.length; at++) {
        const char *rest = (const char *)path.data + at;
        for (size_t i = 0; i < ARRAY_LENGTH(escapes); i++)
            if (strlen(escapes[i]) <= path.length - at &&
                strncasecmp(rest, escapes[i], strlen(escapes[i])) == 0)
                return true;

        /* Some drop a segment's ";parameters", or spaces at its end. */
        if (only_dots && dots > 0 && strchr("/;%", *rest))
            return true;
        only_dots = *rest == '/' || (only_dots && *rest == '.');
        dots = *rest == '.' ? dots + 1 : 0;
    }
    return only_dots && dots > 0;
}

static bool is_below(struct span path, const char *prefix)
{
    if (strcmp(prefix, "/") == 0)
        return true;
    struct span rest = span_slice(path, strlen(prefix), SIZE_MAX);
    return span_starts_with(path, prefix) && (rest.length == 0 || rest.data[0] == '/') &&
           !may_climb(rest);
}

static bool is_method(struct span method, const char *allowed)
{
    return span_equal(method, span_of_string(allowed));
}

/* An empty list allows all. */
static bool list_allows(const json_t *list, bool (*matches)(struct span, const char *),
                        struct span subject)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (matches(subject, json_string_value(json_array_get(list, i))))
            return true;
    return json_array_size(list) == 0;
}

static void append_list(struct buf *out, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        buf_printf(out, "%s%s", i > 0 ? ", " : "", json_string_value(json_array_get(list, i)));
}

int secret_check_request(const struct secret *secret, const char *method, struct span target,
                         struct err *err)
{
    if (strcmp(method, "TRACE") == 0)
        return err_set(err, ERR_DENIED,
                       "The secret %s is never sent with TRACE, which would echo it.",
                       secret->name);

    OWNED_BUF allowed = {0};
    const json_t *methods = json_object_get(secret->record, "methods");
    if (!list_allows(methods, is_method, span_of_string(method))) {
        append_list(&allowed, methods);
        return err_set(err, ERR_DENIED, "The secret %s may be sent only with %s, not with %s.",
                       secret->name, buf_string(&allowed), method);
    }

    const uint8_t *query = memchr(target.data, '?', target.length);
    struct span path = query ? span_of(target.data, (size_t)(query - target.data)) : target;
    const json_t *paths = json_object_get(secret->record, "paths");
    if (!list_allows(paths, is_below, path)) {
        append_list(&allowed, paths);
        return err_set(err, ERR_DENIED, "The secret %s may be sent only to paths under %s%s.",
                       secret->name, buf_string(&allowed),
                       may_climb(path) ? ", with no dot segments and no encoded slashes or dots"
                                       : "");
    }
    return 0;
}
