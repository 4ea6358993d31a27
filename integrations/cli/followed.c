#include "integrations/cli/followed.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "integrations/cli/tokens_file.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/json/schema.h"
#include "runtime/launcher/reload.h"

#define CONFIG_MAX_BYTES (4 * MIB)

static const struct followed {
    const char *key;    /* in config.json */
    const char *member; /* of `files` */
    int (*read)(const char *path, json_t **out_value, struct err *err);
} followed[] = {
    {"tokens_file", "tokens", tokens_file_read},
};

static void put_path(struct buf *out, const struct paths *paths, const char *given)
{
    if (given[0] != '/')
        buf_printf(out, "%s/", paths->config);
    buf_append_string(out, given);
}

/* Adds the file's path to `listed`, with its NUL. */
static int load_one(const struct followed *file, const json_t *document, const struct paths *paths,
                    json_t *files, struct buf *listed, struct err *err)
{
    const char *given = json_get_string(document, file->key);
    OWNED_BUF path = {0};
    json_t *value = json_null();
    if (given) {
        put_path(&path, paths, given);
        buf_append(listed, buf_string(&path), path.length + 1);
        if (file->read(buf_string(&path), &value, err) < 0)
            return err_wrap(err, "\"%s\"", file->key);
    }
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

/* NULL if it is broken, which the caller has found too. */
static json_t *read_document(const struct paths *paths)
{
    OWNED_BUF path = {0};
    OWNED_BUF text = {0};
    json_t *document = NULL;
    struct err err;
    put_path(&path, paths, PATHS_CONFIG_NAME);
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
            json_object_set_new(problems, followed[i].key,
                                json_from_bytes(span_of_string(err.message)));
    tell_launcher(buf_span(&listed));
    return files;
}
