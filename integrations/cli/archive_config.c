#include "integrations/cli/archive_config.h"

#include <fcntl.h>

#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/base/sealed.h"

#define DEFAULT_FOLDER "archives"
#define DEFAULT_REGION "us-east-1"
#define CREDENTIALS_MAX_BYTES (64 * KIB)

/* None of these needs escaping in a URL, and none can bring a password with it. */

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"
#define HOST_CHARACTERS NAME_CHARACTERS ":[]"

static const struct credential {
    const char *setting;
    const char *member; /* of the file */
    const char *variable;
    bool is_optional;
} credentials[] = {
    {"key_id", "AccessKeyId", "AWS_ACCESS_KEY_ID", false},
    {"secret", "SecretAccessKey", "AWS_SECRET_ACCESS_KEY", false},
    {"token", "SessionToken", "AWS_SESSION_TOKEN", true},
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool consists_of(const char *text, const char *characters)
{
    return text[0] != '\0' && text[strspn(text, characters)] == '\0';
}

/* How long "http(s)://HOST[:PORT]" is at the start of `url`, or 0. */
static size_t origin_length(const char *url)
{
    struct span text = span_of_string(url);
    size_t scheme = span_starts_with(text, "https://")  ? strlen("https://")
                    : span_starts_with(text, "http://") ? strlen("http://")
                                                        : 0;
    size_t end = scheme + strspn(url + scheme, HOST_CHARACTERS);
    return scheme > 0 && end > scheme && (url[end] == '/' || url[end] == '\0') ? end : 0;
}

/* No message quotes a URL, since it may hold a password. */
static int find_endpoint(const json_t *document, const char *region, struct buf *out,
                         const char **out_path, struct err *err)
{
    const char *url = json_get_string(document, "archive");
    if (!span_starts_with(span_of_string(url), "s3://")) {
        buf_append(out, url, origin_length(url));
        *out_path = out->length > 0 ? url + out->length : "";
        return 0;
    }

    *out_path = url + strlen("s3://");
    const char *given = json_get_string(document, "archive_endpoint")
                            ?: variable("AWS_ENDPOINT_URL_S3")
                                   ?: variable("AWS_ENDPOINT_URL");
    if (!given) {
        bool is_chinese = span_starts_with(span_of_string(region), "cn-");
        buf_printf(out, "https://s3.%s.amazonaws.com%s", region, is_chinese ? ".cn" : "");
        return 0;
    }
    size_t length = origin_length(given);
    if (length == 0 || strlen(given + length) > 1)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"archive_endpoint\" in config.json, or AWS_ENDPOINT_URL, must be such as "
                       "https://s3.example.org:9000.");
    buf_append(out, given, length);
    return 0;
}

static int read_bucket(const json_t *document, json_t **out_settings, struct err *err)
{
    const char *region = json_get_string(document, "archive_region")
                             ?: variable("AWS_REGION")
                                    ?: variable("AWS_DEFAULT_REGION")
                                           ?: DEFAULT_REGION;
    if (!consists_of(region, NAME_CHARACTERS))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"archive_region\" in config.json, or AWS_REGION, must be such as %s.",
                       DEFAULT_REGION);

    OWNED_BUF endpoint = {0};
    OWNED_BUF prefix = {0};
    const char *path;
    if (find_endpoint(document, region, &endpoint, &path, err) < 0)
        return -1;
    OWNED char *parts = strdup(path);
    const char *bucket = NULL;
    bool is_sound = true;
    for (char *rest = parts, *part; (part = strsep(&rest, "/"));) {
        if (part[0] == '\0')
            continue;
        is_sound &= consists_of(part, NAME_CHARACTERS) && !consists_of(part, ".");
        if (bucket)
            buf_printf(&prefix, "%s/", part);
        bucket = bucket ?: part;
    }
    if (!bucket || !is_sound)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"archive\" in config.json must be a folder, s3://BUCKET/PREFIX or "
                       "https://HOST/BUCKET/PREFIX, with only letters, digits and \"._-\" in those "
                       "names. Credentials belong in \"archive_credentials\".");

    *out_settings = json_pack("{s:s, s:s, s:s, s:s}", "endpoint", buf_string(&endpoint), "bucket",
                              bucket, "prefix", buf_string(&prefix), "region", region);
    return !*out_settings || endpoint.failed || prefix.failed ? err_no_memory(err) : 0;
}

static bool fits_header(const char *value)
{
    for (const char *at = value; *at; at++)
        if (*at <= ' ' || *at > '~')
            return false;
    return value[0] != '\0';
}

/* Having none is no reason not to start: archiving then says so. No message quotes the file. */
static int add_credentials(json_t *settings, const char *given, const struct paths *paths,
                           struct err *err)
{
    OWNED_JSON *file = NULL;
    if (given) {
        OWNED_BUF path = {0};
        OWNED_BUF text = {0};
        path_join(&path, paths->config, given);
        if (file_read_at(AT_FDCWD, buf_string(&path), CREDENTIALS_MAX_BYTES, &text, err) < 0)
            return err_wrap(err, "\"archive_credentials\" in config.json");
        json_parse(buf_span(&text), &file, err);
    } else if (!variable(credentials[0].variable)) {
        return 0;
    }

    for (size_t i = 0; i < ARRAY_LENGTH(credentials); i++) {
        const struct credential *wanted = &credentials[i];
        const char *value =
            given ? json_get_string(file, wanted->member) : variable(wanted->variable);
        if (!value && wanted->is_optional)
            continue;
        if (!value || !fits_header(value))
            return err_set(err, ERR_INVALID_ARGUMENT, "%s%s is missing, or is not printable ASCII.",
                           given ? "\"archive_credentials\" must name a JSON file. Its " : "",
                           given ? wanted->member : wanted->variable);
        if (json_object_set_new(settings, wanted->setting, json_string(value)) < 0)
            return err_no_memory(err);
    }
    return 0;
}

int archive_config_load(const struct config *config, const struct paths *paths,
                        struct archive_config *out, struct err *err)
{
    const char *given = json_get_string(config->document, "archive");
    if (given && strstr(given, "://")) {
        if (read_bucket(config->document, &out->settings, err) < 0)
            return -1;
        return add_credentials(
            out->settings, json_get_string(config->document, "archive_credentials"), paths, err);
    }

    path_join(&out->folder, given ? paths->config : paths->state, given ?: DEFAULT_FOLDER);
    out->settings = json_object();
    return out->folder.failed || !out->settings ? err_no_memory(err) : 0;
}

void archive_config_free(struct archive_config *archive)
{
    buf_free(&archive->folder);
    json_decref(TAKE(archive->settings));
}

int archive_config_export(const struct archive_config *archive, int *out_fd, struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(credentials); i++)
        unsetenv(credentials[i].variable);

    OWNED_BUF text = {0};
    json_append(&text, archive->settings);
    if (text.failed)
        return err_no_memory(err);
    int fd = sealed_make("paddock-archiver-config", buf_span(&text));
    if (fd < 0)
        return err_from_errno(err, "hand the archiver its config");
    *out_fd = fd;
    return 0;
}
