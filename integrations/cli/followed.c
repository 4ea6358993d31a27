#include "integrations/cli/followed.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "integrations/cli/secrets_file.h"
#include "integrations/cli/tokens_file.h"
#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/json/schema.h"
#include "runtime/launcher/reload.h"
#include "runtime/oidc/jwks.h"

#define CONFIG_MAX_BYTES (4 * MIB)
#define SECRETS_KEY "secrets_file"

static int jwks_file_read(const char *path, json_t **out_set, struct err *err)
{
    OWNED_BUF text = {0};
    if (file_read_at(AT_FDCWD, path, JWKS_MAX_BYTES, &text, err) < 0)
        return -1;
    return jwks_parse(buf_span(&text), out_set, err) < 0 ? err_wrap(err, "%s", path) : 0;
}

static const struct followed {
    const char *group;  /* the object that has the key, or NULL for the top */
    const char *key;    /* in config.json */
    const char *member; /* of `files` */
    int (*read)(const char *path, json_t **out_value, struct err *err);
} followed[] = {
    {NULL, "tokens_file", "tokens", tokens_file_read},
    {"oidc", "jwks_file", "jwks", jwks_file_read},
};

static void put_generation(struct buf *out, int dir_fd)
{
    static const char *const links[] = {"..data", "policies/..data"};
    for (size_t i = 0; i < ARRAY_LENGTH(links); i++) {
        char target[NAME_MAX + 1] = "";
        if (readlinkat(dir_fd, links[i], target, NAME_MAX) > 0)
            buf_append_string(out, target);
    }
}

/* A folder of policies that is removed as it is read looks empty, and so may allow more. */
int followed_load_config(const struct paths *paths, json_t *left_out, struct config *out_config,
                         struct err *err)
{
    OWNED_FD fd = open(paths->config, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT)
        return err_from_errno(err, "open %s", paths->config);
    for (;;) {
        OWNED_BUF before = {0};
        OWNED_BUF after = {0};
        put_generation(&before, fd);
        int result = config_load_usable(fd, paths->config, left_out, out_config, err);
        put_generation(&after, fd);
        if (span_equal(buf_span(&before), buf_span(&after)))
            return result;
        if (result == 0)
            config_free(out_config);
        json_object_clear(left_out);
    }
}

/* The file that `key` names, in `path`, or NULL. Adds it to `listed`, with its NUL. */
static const char *locate(const json_t *settings, const char *key, const struct paths *paths,
                          struct buf *path, struct buf *listed)
{
    const char *given = json_get_string(settings, key);
    if (!given)
        return NULL;
    path_join(path, paths->config, given);
    buf_append(listed, buf_string(path), path->length + 1);
    return buf_string(path);
}

static int load_one(const struct followed *file, const json_t *document, const struct paths *paths,
                    json_t *files, struct buf *listed, struct err *err)
{
    OWNED_BUF path = {0};
    json_t *value = json_null();
    const json_t *settings = file->group ? json_object_get(document, file->group) : document;
    if (locate(settings, file->key, paths, &path, listed) &&
        file->read(buf_string(&path), &value, err) < 0)
        return err_wrap(err, "\"%s\"", file->key);
    return json_object_set_new(files, file->member, value) < 0 ? err_no_memory(err) : 0;
}

int followed_load(const json_t *document, const struct paths *paths, json_t **out_files,
                  struct err *err)
{
    OWNED_JSON *files = json_object();
    OWNED_BUF listed = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(followed); i++)
        if (load_one(&followed[i], document, paths, files, &listed, err) < 0)
            return -1;
    *out_files = TAKE(files);
    return 0;
}

int followed_export_secrets(const json_t *document, const struct paths *paths, int *out_fd,
                            struct err *err)
{
    OWNED_BUF path = {0};
    OWNED_BUF listed = {0};
    if (secrets_file_export(locate(document, SECRETS_KEY, paths, &path, &listed), out_fd, err) < 0)
        return err_wrap(err, "\"" SECRETS_KEY "\"");
    return 0;
}

static int send_secrets(const json_t *document, const struct paths *paths, struct buf *listed,
                        struct err *err)
{
    OWNED_BUF path = {0};
    if (secrets_file_send(locate(document, SECRETS_KEY, paths, &path, listed), paths, listed, err) <
        0)
        return err_wrap(err, "\"" SECRETS_KEY "\"");
    return 0;
}

static void note_problem(json_t *problems, const char *key, const struct err *err)
{
    json_object_set_new(problems, key, json_from_bytes(span_of_string(err->message)));
}

/* NULL if it is broken, which the caller has found too. */
static json_t *read_document(const struct paths *paths)
{
    OWNED_BUF path = {0};
    OWNED_BUF text = {0};
    json_t *document = NULL;
    struct err err;
    path_join(&path, paths->config, PATHS_CONFIG_NAME);
    if (file_read_at(AT_FDCWD, buf_string(&path), CONFIG_MAX_BYTES, &text, &err) == 0 ||
        err.errnum == ENOENT)
        schema_load_file(schema_find("config.json"), buf_span(&text), "", &document, &err);
    return document;
}

static void tell_launcher(struct span listed)
{
    uint64_t fd;
    if (text_parse_u64(getenv(RELOAD_PATHS_VARIABLE) ?: "", &fd) == 0 && fd <= INT_MAX &&
        ftruncate((int)fd, 0) == 0 && lseek((int)fd, 0, SEEK_SET) == 0)
        fd_write_all((int)fd, listed);
}

json_t *followed_reload(const struct paths *paths, json_t *problems)
{
    OWNED_JSON *document = read_document(paths);
    json_t *files = json_pack("{s:O}", "problems", problems);
    if (!document)
        return files;

    OWNED_BUF listed = {0};
    struct err err;
    for (size_t i = 0; i < ARRAY_LENGTH(followed); i++)
        if (load_one(&followed[i], document, paths, files, &listed, &err) < 0)
            note_problem(problems, followed[i].key, &err);
    if (send_secrets(document, paths, &listed, &err) < 0)
        note_problem(problems, SECRETS_KEY, &err);
    tell_launcher(buf_span(&listed));
    return files;
}
