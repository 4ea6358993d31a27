/*
 * An attempt whose answer is lost may have taken effect, and others may have acted since. So what
 * is tried again is the whole of each exchange, never its last request alone.
 */
#include "runtime/archiver/s3_notes.h"

#include "runtime/archiver/s3_request.h"

#define STATUS_CONFLICT 409
#define STATUS_PRECONDITION_FAILED 412
#define STATUS_NOT_IMPLEMENTED 501

static int contended(const char *path, struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE, "Others are changing %s in the bucket. Try again.", path);
}

static int try_create(const char *path, struct span note, struct buf *out_holder, struct err *err)
{
    OWNED_ANSWER answer = {0};
    struct s3_request put = {
        .method = "PUT", .key = path, .body = note, .condition = "if-none-match", .etag = "*"};
    if (s3_send(&put, &answer, err) == 0)
        return 0;
    if (answer.status == STATUS_CONFLICT)
        return contended(path, err);
    if (answer.status == STATUS_NOT_IMPLEMENTED)
        return err_set(err, ERR_UNSUPPORTED, "It refuses If-None-Match.");
    if (answer.status != STATUS_PRECONDITION_FAILED)
        return -1;

    struct s3_request get = {.method = "GET", .key = path, .content = out_holder};
    if (s3_send(&get, &answer, err) < 0)
        return err->code == ERR_NOT_FOUND ? contended(path, err) : -1;
    return out_holder->length > 0 ? 0 : err_set(err, ERR_INTERNAL, "%s is empty.", path);
}

int s3_create_note(const char *path, struct span note, struct buf *out_holder, struct err *err)
{
    for (int attempts = 1; try_create(path, note, out_holder, err) < 0; attempts++)
        if (!s3_may_retry(attempts, err))
            return -1;
    return 0;
}

static int delete_plainly(const char *path, struct err *err)
{
    OWNED_ANSWER answer = {0};
    int result = s3_send(&(struct s3_request){.method = "DELETE", .key = path}, &answer, err);
    return result < 0 && err->code != ERR_NOT_FOUND ? -1 : 0;
}

/* A server that ignores If-Match here leaves a moment between the look and the deletion. */
static int try_delete(const char *path, struct span only, struct err *err)
{
    OWNED_BUF present = {0};
    OWNED_ANSWER found = {0};
    OWNED_ANSWER answer = {0};
    struct s3_request get = {.method = "GET", .key = path, .content = &present};
    if (s3_send(&get, &found, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    if (!span_equal(buf_span(&present), only))
        return 0;

    struct s3_request delete = {.method = "DELETE",
                                .key = path,
                                .condition = "if-match",
                                .etag = found.etag[0] != '\0' ? found.etag : "*"};
    if (s3_send(&delete, &answer, err) == 0 || err->code == ERR_NOT_FOUND)
        return 0;
    if (answer.status == STATUS_CONFLICT || answer.status == STATUS_PRECONDITION_FAILED)
        return contended(path, err);
    return answer.status == STATUS_NOT_IMPLEMENTED ? delete_plainly(path, err) : -1;
}

int s3_delete_note(const char *path, struct span only, struct err *err)
{
    if (only.length == 0)
        return delete_plainly(path, err);
    for (int attempts = 1; try_delete(path, only, err) < 0; attempts++)
        if (!s3_may_retry(attempts, err))
            return -1;
    return 0;
}
