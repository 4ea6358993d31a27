#include "integrations/cli/secrets_file.h"

#include <fcntl.h>

#include "integrations/cli/entries_file.h"
#include "integrations/cli/secret.h"
#include "runtime/base/fd.h"
#include "runtime/base/handover.h"
#include "runtime/base/text.h"

#define VALUE_FILE_MAX_BYTES (64 * KIB)

static int read_value_file(const char *list_path, const char *given, struct buf *listed,
                           struct buf *out_value, struct err *err)
{
    OWNED_BUF path = {0};
    if (given[0] != '/')
        buf_append(&path, list_path, (size_t)(basename(list_path) - list_path));
    buf_append_string(&path, given);
    buf_append(listed, buf_string(&path), path.length + 1);

    /* The error doesn't name it: it may be a value that was put under the wrong key. */
    OWNED_FD fd = open(buf_string(&path), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fd_read_all(fd, VALUE_FILE_MAX_BYTES, out_value) < 0)
        return err_from_errno(err, "read its \"value_file\"");
    if (out_value->length == 0 || out_value->data[out_value->length - 1] != '\n')
        return 0;
    bool is_crlf = out_value->length > 1 && out_value->data[out_value->length - 2] == '\r';
    buf_truncate(out_value, out_value->length - 1 - is_crlf);
    return 0;
}

/* Into the form of the gateway's "set". */
static int convert(json_t *entry, const char *list_path, struct buf *listed, struct err *err)
{
    const char *value_file = json_get_string(entry, "value_file");
    if (json_has(entry, "value") == (value_file != NULL))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "An entry needs either \"value\" or \"value_file\".");
    if (!json_get_bool(entry, "expose") && json_array_size(json_object_get(entry, "hosts")) == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "Say where it may go, with \"hosts\".");

    OWNED_BUF value = {0};
    OWNED_BUF base64 = {0};
    buf_append_span(&value, json_get_span(entry, "value"));
    if (value_file && read_value_file(list_path, value_file, listed, &value, err) < 0)
        return -1;
    text_encode_base64(&base64, buf_span(&value));
    json_object_del(entry, "value_file");
    if (value.failed || base64.failed ||
        json_object_set_new(entry, "value", json_string(buf_string(&base64))) < 0)
        return err_no_memory(err);
    return secret_set_owner(entry, json_get_string(entry, "owner"), err);
}

/* Gives the gateway's "follow" request. */
static int read_request(struct entries_file *file, const char *path, struct buf *listed,
                        json_t **out_request, struct err *err)
{
    if (path && entries_file_read(file, path, "secrets", err) < 0)
        return -1;
    for (size_t i = 0; path && i < json_array_size(file->entries); i++)
        if (convert(json_array_get(file->entries, i), path, listed, err) < 0)
            return entries_file_blame(file, i, NULL, err);
    *out_request = json_pack("{s:s, s:O*}", "op", "follow", "secrets", file->entries);
    return *out_request ? 0 : err_no_memory(err);
}

int secrets_file_export(const char *path, int *out_fd, struct err *err)
{
    OWNED_ENTRIES_FILE file = {0};
    OWNED_BUF listed = {0};
    OWNED_BUF text = {0};
    OWNED_JSON *request = NULL;
    if (read_request(&file, path, &listed, &request, err) < 0)
        return -1;
    json_append(&text, request);
    if (text.failed)
        return err_no_memory(err);
    int fd = handover_make("paddock-secrets", buf_span(&text));
    if (fd < 0)
        return err_from_errno(err, "hand the gateway its secrets");
    *out_fd = fd;
    return 0;
}

int secrets_file_send(const char *path, const struct paths *paths, struct buf *listed,
                      struct err *err)
{
    OWNED_ENTRIES_FILE file = {0};
    OWNED_JSON *request = NULL;
    OWNED_JSON *answer = NULL;
    if (read_request(&file, path, listed, &request, err) < 0)
        return -1;
    /* There may have been one until now. If not, a gateway that is stuck must hold nothing up. */
    if (!path) {
        (void)secret_ask(paths, request, NULL, err);
        return 0;
    }
    if (!daemon_is_listening(paths))
        return 0;
    if (secret_ask(paths, request, &answer, err) < 0)
        return -1;
    if (!json_has(answer, "refused"))
        return 0;
    err_record(err, ERR_INVALID_ARGUMENT, "%s", json_get_string(answer, "why") ?: "");
    return entries_file_blame(&file, (size_t)json_get_integer(answer, "refused"), NULL, err);
}
