#include "runtime/network/oci_reference.h"

#include <ctype.h>
#include <stdio.h>

#include "runtime/base/text.h"

#define DIGEST_PREFIX "sha256:"
#define OFFICIAL_PREFIX "library/"
#define LOWER_ALNUM "abcdefghijklmnopqrstuvwxyz0123456789"

static int invalid(struct err *err, const char *why)
{
    return err_set(err, ERR_INVALID_ARGUMENT, "%s", why);
}

int oci_digest_parse(struct span text, struct oci_digest *out_digest)
{
    struct oci_digest digest = {""};
    if (text.length != sizeof(digest.text) - 1 || !span_starts_with(text, DIGEST_PREFIX))
        return -1;
    memcpy(digest.text, text.data, text.length);
    if (strspn(digest.text + strlen(DIGEST_PREFIX), "0123456789abcdef") != 64)
        return -1;
    *out_digest = digest;
    return 0;
}

static int parse_host(char *text, struct oci_registry *out, struct err *err)
{
    size_t length = strlen(text);
    bool is_bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
    if (is_bracketed)
        text[length - 1] = '\0';

    struct address address;
    if (address_parse(text + is_bracketed, &address) == 0 && (is_bracketed || !strchr(text, ':'))) {
        snprintf(out->text, sizeof(out->text), address_is_v4(&address) ? "%s" : "[%s]",
                 address_format(&address).text);
        return 0;
    }
    struct host_name name;
    if (host_name_parse(span_of_string(text), &name, err) < 0)
        return -1;
    snprintf(out->text, sizeof(out->text), "%s", name.text);
    return 0;
}

int oci_registry_parse(struct span text, struct oci_registry *out_registry, struct err *err)
{
    struct oci_registry given = {""};
    struct oci_registry plain = {""};
    if (text.length == 0 || text.length >= sizeof(given.text) || memchr(text.data, 0, text.length))
        return invalid(err, "A registry is a host, and perhaps a port.");
    memcpy(given.text, text.data, text.length);

    uint64_t port = 0;
    char *colon = strrchr(given.text, ':');
    if (colon && !strchr(colon, ']')) {
        if (text_parse_u64(colon + 1, &port) < 0 || port == 0 || port > UINT16_MAX)
            return invalid(err, "A registry's port is a number from 1 to 65535.");
        *colon = '\0';
    }
    if (parse_host(given.text, &plain, err) < 0)
        return -1;

    size_t length = strlen(plain.text);
    if (port != 0)
        snprintf(plain.text + length, sizeof(plain.text) - length, ":%u", (unsigned)port);
    else if (!strpbrk(plain.text, ".[") && strcmp(plain.text, "localhost") != 0)
        return invalid(err,
                       "Its name must be in lower case, and its registry needs a dot or a port.");
    if (strcmp(plain.text, "index.docker.io") == 0 || strcmp(plain.text, OCI_DOCKER_HUB_HOST) == 0)
        snprintf(plain.text, sizeof(plain.text), OCI_DOCKER_HUB);
    *out_registry = plain;
    return 0;
}

/* Docker's rule for the part before the first slash. */
static bool looks_like_registry(struct span part)
{
    for (size_t i = 0; i < part.length; i++)
        if (part.data[i] == '.' || part.data[i] == ':' || isupper(part.data[i]))
            return true;
    return span_equal(part, span_of_string("localhost"));
}

/* Moves `*text` past its registry, if it starts with one. */
static int take_registry(const char **text, struct oci_registry *out, struct err *err)
{
    struct span first = span_of(*text, strcspn(*text, "/"));
    if ((*text)[first.length] != '/' || !looks_like_registry(first)) {
        *out = (struct oci_registry){OCI_DOCKER_HUB};
        return 0;
    }
    *text += first.length + 1;
    return oci_registry_parse(first, out, err);
}

static bool is_hub(const struct oci_registry *registry)
{
    return strcmp(registry->text, OCI_DOCKER_HUB) == 0;
}

static int check_path(const char *path, struct err *err)
{
    for (const char *at = path; *at; at++)
        if (isupper((unsigned char)*at))
            return invalid(err, "Its name must be in lower case.");
    for (size_t word; (word = strspn(path, LOWER_ALNUM)) > 0;) {
        path += word;
        if (*path == '\0')
            return 0;
        path += *path == '-'                  ? strspn(path, "-")
                : strncmp(path, "__", 2) == 0 ? 2
                                              : strchr("._/", *path) != NULL;
    }
    return invalid(err, "Its name is letters and digits, with . _ - or / between them.");
}

static int set_repository(struct oci_reference *reference, struct span path, bool is_whole,
                          struct err *err)
{
    bool is_official =
        is_whole && is_hub(&reference->registry) && !memchr(path.data, '/', path.length);
    const char *prefix = is_official ? OFFICIAL_PREFIX : "";
    if (strlen(prefix) + path.length > OCI_REPOSITORY_MAX)
        return invalid(err, "Its name is too long.");
    snprintf(reference->repository, sizeof(reference->repository), "%s%.*s", prefix,
             (int)path.length, (const char *)path.data);
    return check_path(reference->repository, err);
}

static int set_tag(struct oci_reference *reference, struct span tag, struct err *err)
{
    bool is_valid = tag.length > 0 && tag.length <= OCI_TAG_MAX;
    for (size_t i = 0; is_valid && i < tag.length; i++)
        is_valid = isalnum(tag.data[i]) || strchr(i == 0 ? "_" : "_.-", tag.data[i]);
    if (!is_valid)
        return invalid(err,
                       "A tag has 1 to 128 letters, digits and _ . - and starts with no . or -.");
    memcpy(reference->tag, tag.data, tag.length);
    return 0;
}

static int parse_reference(const char *text, struct oci_reference *out, struct err *err)
{
    if (strstr(text, "://"))
        return invalid(err, "Leave out the scheme, as in ghcr.io/acme/app:1.2.");
    if (take_registry(&text, &out->registry, err) < 0)
        return -1;
    struct span path = span_of(text, strcspn(text, ":@"));
    if (set_repository(out, path, true, err) < 0)
        return -1;

    text += path.length;
    struct span tag =
        *text == ':' ? span_of(text + 1, strcspn(text + 1, "@")) : span_of_string("latest");
    if (set_tag(out, tag, err) < 0)
        return -1;
    const char *digest = strchr(text, '@');
    if (!digest)
        return 0;
    memset(out->tag, 0, sizeof(out->tag));
    if (oci_digest_parse(span_of_string(digest + 1), &out->digest) < 0)
        return invalid(err, "A digest is \"sha256:\" and 64 hex digits.");
    return 0;
}

static int blame(const char *text, const char *what, struct err *err)
{
    OWNED_BUF shown = {0};
    text_append_printable(&shown, span_slice(span_of_string(text), 0, 200));
    return err_wrap(err, "\"%s\" is no %s", buf_string(&shown), what);
}

int oci_reference_parse(const char *text, struct oci_reference *out_reference, struct err *err)
{
    struct oci_reference reference = {0};
    if (parse_reference(text, &reference, err) < 0)
        return blame(text, "image's name", err);
    *out_reference = reference;
    return 0;
}

struct oci_name oci_reference_format(const struct oci_reference *reference)
{
    struct oci_name name;
    bool has_tag = reference->tag[0] != '\0';
    snprintf(name.text, sizeof(name.text), "%s/%s%c%s", reference->registry.text,
             reference->repository, has_tag ? ':' : '@',
             has_tag ? reference->tag : reference->digest.text);
    return name;
}

struct oci_name oci_reference_format_short(const struct oci_reference *reference)
{
    struct oci_name name = oci_reference_format(reference);
    if (strcmp(reference->tag, "latest") == 0)
        *strrchr(name.text, ':') = '\0';
    const char *path = reference->repository;
    if (!is_hub(&reference->registry) || looks_like_registry(span_of(path, strcspn(path, "/"))))
        return name;

    size_t implied = strlen(OCI_DOCKER_HUB "/");
    if (span_starts_with(span_of_string(path), OFFICIAL_PREFIX) &&
        !strchr(path + strlen(OFFICIAL_PREFIX), '/'))
        implied += strlen(OFFICIAL_PREFIX);
    memmove(name.text, name.text + implied, strlen(name.text + implied) + 1);
    return name;
}

/* Patterns. */

static int parse_pattern(const char *text, struct oci_name *out, struct err *err)
{
    struct oci_reference reference = {0};
    bool has_any_host = strncmp(text, "*.", 2) == 0;
    text += has_any_host ? 2 : 0;
    if (strstr(text, "://"))
        return invalid(err, "Leave out the scheme, as in ghcr.io/acme/*.");

    struct span first = span_of(text, strcspn(text, "/"));
    if (has_any_host || (text[first.length] == '\0' && looks_like_registry(first))) {
        if (oci_registry_parse(first, &reference.registry, err) < 0)
            return err_wrap(err, "it is a registry or a repository, without a tag");
        text = text[first.length] == '\0' ? "*" : text + first.length + 1;
    } else if (take_registry(&text, &reference.registry, err) < 0) {
        return -1;
    }
    if (has_any_host && (reference.registry.text[0] == '[' || is_hub(&reference.registry)))
        return invalid(err, "Neither an address nor docker.io takes a wildcard in front.");
    if (strpbrk(text, ":@"))
        return invalid(err, "It names repositories, so leave out the tag or the digest.");

    const char *star = strchr(text, '*');
    if (star && (star[1] != '\0' || (star > text && star[-1] != '/')))
        return invalid(err,
                       "A \"*\" stands for whole parts, as in ghcr.io/acme/* and *.pkg.dev/*.");
    struct span path = star ? span_of(text, (size_t)MAX(star - text - 1, 0)) : span_of_string(text);
    if (star != text && set_repository(&reference, path, !star && !has_any_host, err) < 0)
        return -1;
    snprintf(out->text, sizeof(out->text), "%s%s/%s%s", has_any_host ? "*." : "",
             reference.registry.text, reference.repository,
             !star          ? ""
             : star == text ? "*"
                            : "/*");
    return 0;
}

int oci_pattern_parse(const char *text, struct oci_name *out_pattern, struct err *err)
{
    struct oci_name pattern = {"*"};
    if (strcmp(text, "*") != 0 && parse_pattern(text, &pattern, err) < 0)
        return blame(text, "pattern of images", err);
    *out_pattern = pattern;
    return 0;
}

struct oci_name oci_pattern_of(const struct oci_reference *reference)
{
    struct oci_name pattern;
    snprintf(pattern.text, sizeof(pattern.text), "%s/%s", reference->registry.text,
             reference->repository);
    return pattern;
}

static struct span host_of(const char *pattern)
{
    return span_of(pattern, strcspn(pattern, "/"));
}

static const char *path_of(const char *pattern)
{
    const char *slash = strchr(pattern, '/');
    return slash ? slash + 1 : "*";
}

static bool host_includes(struct span outer, struct span inner)
{
    if (!span_starts_with(outer, "*"))
        return span_equal(outer, inner);
    struct span suffix = span_slice(outer, 1, SIZE_MAX);
    return inner.length > suffix.length &&
           span_equal(suffix, span_slice(inner, inner.length - suffix.length, SIZE_MAX));
}

static bool path_includes(const char *outer, const char *inner)
{
    size_t fixed = strcspn(outer, "*");
    return outer[fixed] == '*' ? strncmp(outer, inner, fixed) == 0 : strcmp(outer, inner) == 0;
}

bool oci_pattern_matches(const char *pattern, const struct oci_reference *reference)
{
    return host_includes(host_of(pattern), host_of(reference->registry.text)) &&
           path_includes(path_of(pattern), reference->repository);
}

bool oci_pattern_intersect(const char *a, const char *b, struct oci_name *out_pattern)
{
    const char *by_host = host_includes(host_of(a), host_of(b))   ? b
                          : host_includes(host_of(b), host_of(a)) ? a
                                                                  : NULL;
    const char *by_path = path_includes(path_of(a), path_of(b))   ? b
                          : path_includes(path_of(b), path_of(a)) ? a
                                                                  : NULL;
    if (!by_host || !by_path)
        return false;
    if (strcmp(by_host, "*") == 0)
        *out_pattern = (struct oci_name){"*"};
    else
        snprintf(out_pattern->text, sizeof(out_pattern->text), "%.*s/%s",
                 (int)host_of(by_host).length, by_host, path_of(by_path));
    return true;
}

bool oci_pattern_find_registry(const char *pattern, struct oci_registry *out_registry)
{
    struct err ignored;
    return pattern[0] != '*' && oci_registry_parse(host_of(pattern), out_registry, &ignored) == 0;
}
