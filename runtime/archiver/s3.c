/* Objects in an S3 bucket. A large one goes in parts, of which one at a time is in memory. */
#include <stdio.h>
#include <time.h>

#include "runtime/archiver/place.h"
#include "runtime/archiver/s3_notes.h"
#include "runtime/archiver/s3_request.h"
#include "runtime/base/text.h"

/* S3 takes 10,000 parts, so they grow. With these sizes, that comes to more than 2 TB. */
#define PARTS_MAX 10000
#define PARTS_PER_SIZE 1000
#define PART_FIRST_BYTES (8 * MIB)
#define PART_LAST_BYTES (512 * MIB)
#define PAGES_MAX 1000

struct upload {
    const char *key;
    struct buf part;
    struct span rest; /* of the daemon's latest piece */
    bool has_all;
};

/* Parts are numbered from 1. It reads ahead, so the last part knows that it is the last. */
static int fill_part(struct upload *upload, unsigned number, struct err *err)
{
    size_t size = MIN(PART_FIRST_BYTES << ((number - 1) / PARTS_PER_SIZE), PART_LAST_BYTES);
    buf_truncate(&upload->part, 0);
    while (!upload->has_all && (upload->part.length < size || upload->rest.length == 0)) {
        struct span taken = span_slice(upload->rest, 0, size - upload->part.length);
        buf_append_span(&upload->part, taken);
        if (upload->part.failed)
            return err_no_memory(err);
        upload->rest = span_slice(upload->rest, taken.length, SIZE_MAX);
        if (upload->rest.length > 0)
            break;
        if (daemon_read(&upload->rest, err) < 0)
            return -1;
        upload->has_all = upload->rest.length == 0;
    }
    return 0;
}

static int send_part(const struct upload *upload, const char *id, unsigned number,
                     struct buf *receipts, struct err *err)
{
    OWNED_BUF query = {0};
    OWNED_ANSWER answer = {0};
    buf_printf(&query, "partNumber=%u", number);
    text_append_parameter(&query, "uploadId", id);
    struct s3_request request = {
        .method = "PUT", .key = upload->key, .query = &query, .body = buf_span(&upload->part)};
    if (s3_send(&request, &answer, err) < 0)
        return -1;
    if (answer.etag[0] == '\0' || strpbrk(answer.etag, "<>&"))
        return s3_garbled(err);
    buf_printf(receipts, "<Part><PartNumber>%u</PartNumber><ETag>%s</ETag></Part>", number,
               answer.etag);
    return 0;
}

/* S3 says 200 at once, and only the document's end says that the object is there. */
static int complete_upload(const char *key, const char *id, struct span receipts, struct err *err)
{
    OWNED_BUF query = {0};
    OWNED_ANSWER answer = {0};
    text_append_parameter(&query, "uploadId", id);
    struct s3_request request = {
        .method = "POST", .key = key, .query = &query, .body = receipts, .needs = "ETag"};
    return s3_send(&request, &answer, err);
}

static int abort_upload(const char *key, const char *id, struct err *err)
{
    OWNED_BUF query = {0};
    OWNED_ANSWER answer = {0};
    text_append_parameter(&query, "uploadId", id);
    struct s3_request request = {.method = "DELETE", .key = key, .query = &query};
    return s3_send(&request, &answer, err);
}

static int send_parts(struct upload *upload, const char *id, struct err *err)
{
    OWNED_BUF receipts = {0};
    buf_append_string(&receipts, "<CompleteMultipartUpload>");
    for (unsigned number = 1;; number++) {
        if (send_part(upload, id, number, &receipts, err) < 0)
            return -1;
        if (upload->has_all)
            break;
        if (number == PARTS_MAX)
            return err_set(err, ERR_LIMIT, "The archive is too large for an S3 object.");
        if (fill_part(upload, number + 1, err) < 0)
            return -1;
    }
    buf_append_string(&receipts, "</CompleteMultipartUpload>");
    if (receipts.failed)
        return err_no_memory(err);
    return complete_upload(upload->key, id, buf_span(&receipts), err);
}

static int put_in_parts(struct upload *upload, struct err *err)
{
    OWNED_BUF query = {0};
    OWNED_ANSWER begun = {0};
    text_append_parameter(&query, "uploads", "");
    struct s3_request request = {.method = "POST",
                                 .key = upload->key,
                                 .query = &query,
                                 .body = span_of("", 0),
                                 .needs = "UploadId"};
    if (s3_send(&request, &begun, err) < 0)
        return -1;
    const char *id = json_get_string(begun.document, "UploadId");
    if (send_parts(upload, id, err) == 0)
        return 0;

    struct err ignored;
    abort_upload(upload->key, id, &ignored);
    /* As after a completion whose answer was lost. To callers, a put can't miss anything. */
    if (err->code == ERR_NOT_FOUND)
        return err_set(err, ERR_UNAVAILABLE, "The bucket no longer knows the upload. Try again.");
    return -1;
}

static int put(const char *key, struct err *err)
{
    struct upload upload = {.key = key};
    OWNED_ANSWER answer = {0};
    int result = fill_part(&upload, 1, err);
    struct s3_request whole = {.method = "PUT", .key = key, .body = buf_span(&upload.part)};
    if (result == 0)
        result = upload.has_all ? s3_send(&whole, &answer, err) : put_in_parts(&upload, err);
    buf_free(&upload.part);
    return result;
}

static int get(const char *key, struct err *err)
{
    OWNED_ANSWER answer = {0};
    struct s3_request request = {.method = "GET", .key = key, .write = daemon_write};
    return s3_send(&request, &answer, err);
}

/* What an archiver that was killed has left. The credentials need not allow ending those. */
static int abort_uploads(const char *key, struct err *err)
{
    OWNED_BUF name = {0};
    OWNED_BUF query = {0};
    OWNED_ANSWER answer = {0};
    buf_printf(&name, "%s%s", s3_prefix(), key);
    text_append_parameter(&query, "prefix", buf_string(&name));
    text_append_parameter(&query, "uploads", "");
    if (s3_send(&(struct s3_request){.method = "GET", .query = &query}, &answer, err) < 0)
        return err->code == ERR_UNAVAILABLE ? -1 : 0;

    size_t index;
    const json_t *upload;
    json_array_foreach(json_object_get(answer.document, "Upload"), index, upload) {
        const char *id = json_get_string(upload, "UploadId");
        if (id && span_equal(json_get_span(upload, "Key"), buf_span(&name)) &&
            abort_upload(key, id, err) < 0 && err->code == ERR_UNAVAILABLE)
            return -1;
    }
    return 0;
}

static int delete_all(const char *key, struct err *err)
{
    OWNED_ANSWER answer = {0};
    if (abort_uploads(key, err) < 0)
        return -1;
    int result = s3_send(&(struct s3_request){.method = "DELETE", .key = key}, &answer, err);
    return result < 0 && err->code != ERR_NOT_FOUND ? -1 : 0;
}

/* Names are asked for in a URL's encoding, since XML can't hold all that a stranger may give. */
static int read_name(const json_t *item, const char *key, struct buf *out, struct err *err)
{
    text_decode_percent(out, json_get_span(item, key), true);
    return out->failed ? err_no_memory(err) : 0;
}

static int list_object(const json_t *object, struct err *err)
{
    OWNED_BUF path = {0};
    if (read_name(object, "Key", &path, err) < 0)
        return -1;
    const char *name = buf_string(&path);
    if (!span_starts_with(span_of_string(name), s3_prefix()))
        return 0;
    uint64_t size;
    struct tm modified = {0};
    if (text_parse_u64(json_get_string(object, "Size") ?: "", &size) < 0 ||
        !strptime(json_get_string(object, "LastModified") ?: "", "%Y-%m-%dT%H:%M:%S", &modified))
        return s3_garbled(err);
    return daemon_list(name + strlen(s3_prefix()), size, timegm(&modified) * 1000, err);
}

/* `member` is "Contents" with "Key", or "CommonPrefixes" with "Prefix". */
static int list_names(const json_t *page, const char *member, const char *key, struct span prefix,
                      struct err *err)
{
    size_t index;
    const json_t *item;
    json_array_foreach(json_object_get(page, member), index, item) {
        OWNED_BUF decoded = {0};
        if (read_name(item, key, &decoded, err) < 0)
            return -1;
        struct span path = buf_span(&decoded);
        struct span name = span_slice(path, prefix.length, SIZE_MAX);
        name.length -= name.length > 0 && name.data[name.length - 1] == '/';
        if (span_equal(span_slice(path, 0, prefix.length), prefix) && daemon_name(name, err) < 0)
            return -1;
    }
    return 0;
}

static int list_page(const json_t *page, const char *folder, struct span prefix, struct err *err)
{
    if (folder)
        return list_names(page, "Contents", "Key", prefix, err)
                   ?: list_names(page, "CommonPrefixes", "Prefix", prefix, err);
    size_t index;
    const json_t *object;
    json_array_foreach(json_object_get(page, "Contents"), index, object) {
        if (list_object(object, err) < 0)
            return -1;
    }
    return 0;
}

/* Without a folder, it lists the objects that have keys. */
static int list_in(const char *folder, struct err *err)
{
    OWNED_BUF prefix = {0};
    buf_printf(&prefix, "%s%s", s3_prefix(), folder ?: "");
    if (prefix.failed)
        return err_no_memory(err);

    OWNED_ANSWER page = {0};
    const char *token = NULL;
    for (unsigned count = 0; count < PAGES_MAX; count++) {
        OWNED_BUF query = {0};
        if (token)
            text_append_parameter(&query, "continuation-token", token);
        if (folder)
            text_append_parameter(&query, "delimiter", "/");
        text_append_parameter(&query, "encoding-type", "url");
        text_append_parameter(&query, "list-type", "2");
        text_append_parameter(&query, "prefix", buf_string(&prefix));
        struct s3_request request = {.method = "GET", .query = &query, .needs = "IsTruncated"};
        if (s3_send(&request, &page, err) < 0 ||
            list_page(page.document, folder, buf_span(&prefix), err) < 0)
            return -1;
        if (strcmp(json_get_string(page.document, "IsTruncated") ?: "", "true") != 0)
            return 0;
        token = json_get_string(page.document, "NextContinuationToken");
        if (!token)
            return s3_garbled(err);
    }
    return err_set(err, ERR_LIMIT, "The bucket has too many objects to list.");
}

static int list(struct err *err)
{
    return list_in(NULL, err);
}

const struct place s3_place = {put, get, delete_all, list, s3_create_note, s3_delete_note, list_in};
