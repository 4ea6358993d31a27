#include <errno.h>

#include "mcp-server/edge/files/link.h"
#include "mcp-server/edge/files/names.h"

static void fail(struct request *request, const struct err *err)
{
    /* The limits that an upload meets are those of the disk, and no waiting lifts them. */
    request_refuse(request, err->code == ERR_LIMIT ? 413 : request_status_for(err->code), err);
}

static bool has_field(const struct request *request, const char *name)
{
    struct span value;
    return http_find_field(request->head, name, &value) > 0;
}

/* Returns the status for a body that can't be stored as it is, or 0. */
static unsigned check_body(const struct request *request, struct err *err)
{
    unsigned status = 415;
    const char *problem = NULL;
    OWNED_BUF unused = {0};
    if (request->query.length > 0 && !request_parameter(request, "extract", &unused)) {
        err_record(err, ERR_INVALID_ARGUMENT,
                   "An upload's only option is ?extract, which unpacks a tar.");
        return 400;
    }
    if (request_lists(request, "content-type", "multipart/form-data")) {
        problem = "A form can't be uploaded here.";
    } else if (has_field(request, "content-encoding") &&
               !http_is(request_field(request, "content-encoding"), "identity")) {
        problem = "An upload can't have a Content-Encoding.";
    } else if (has_field(request, "content-range")) {
        status = 400;
        problem = "An upload can't be resumed, or sent in ranges.";
    } else if (has_field(request, "if-match") || has_field(request, "if-none-match")) {
        status = 400;
        problem = "An upload replaces what is there, and takes no If-Match or If-None-Match.";
    } else if (!request->head->has_length && !request->head->is_chunked) {
        status = 411;
        problem = "The request has no body.";
    } else if (request->head->length > INT64_MAX) {
        status = 413;
        problem = "No disk has room for that length.";
    }
    if (!problem)
        return 0;
    err_record(err, ERR_INVALID_ARGUMENT,
               "%s Send the whole file as the body, as `curl -T FILE URL` does.", problem);
    return status;
}

static int ask(struct file_link *link, struct err *err)
{
    const struct http_head *head = link->request->head;
    OWNED_BUF name = {0};
    if (names_unescape(&name, link->name) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The file's name must be UTF-8, without NULs.");
    // clang-format off
    return file_link_ask(link, json_pack("{s:s, s:b, s:o*}",
        "name", buf_string(&name),
        "extract", file_link_has_switch(link, "extract"),
        "size", head->is_chunked ? NULL : json_integer((json_int_t)head->length)), err);
    // clang-format on
}

/* The daemon hangs up on a transfer that stalls, so this needs no deadline. */
static int send_frame(struct file_link *link, struct buf *frame, struct span content)
{
    buf_truncate(frame, 0);
    frame_put(frame, FRAME_INPUT, content);
    if (!frame->failed)
        return socket_write_all(link->door.socket, buf_span(frame), FIBER_FOREVER);
    socket_abort(link->door.socket);
    return -1;
}

/* Fails only if the client does. A daemon that takes no more says why in its last frame. */
static int send_body(struct file_link *link)
{
    struct request *request = link->request;
    OWNED_BUF frame = {0};
    while (request_has_more_body(request)) {
        struct span piece;
        if (request_read_piece(request, &piece) < 0) {
            struct err err;
            bool is_late = !request->reader->fault && errno == ETIMEDOUT;
            err_record(&err, ERR_INVALID_ARGUMENT, "The upload broke off: %s. Send it again.",
                       request->reader->fault ?: "the rest did not come");
            request_refuse(request, is_late ? 408 : 400, &err);
            return -1;
        }
        if (piece.length > 0 && send_frame(link, &frame, piece) < 0)
            return 0;
    }
    send_frame(link, &frame, span_of("", 0));
    return 0;
}

static void report(struct file_link *link)
{
    struct err err;
    OWNED_BUF content = {0};
    OWNED_JSON *end = NULL;
    uint8_t type;
    uint32_t length;
    if (file_link_read_header(link, &type, &length) < 0 || type != FRAME_END ||
        file_link_read_exactly(link, length, &content) < 0) {
        /* Either the link has ended, or the daemon has. */
        err_record(&err, ERR_UNAVAILABLE, "Paddock was interrupted. Send the upload again.");
        if (file_link_open(link) == 0)
            request_fail(link->request, &err);
    } else if (file_link_parse_end(buf_span(&content), &end, &err) < 0) {
        fail(link->request, &err);
    } else {
        request_reply_json(link->request, 200, end);
    }
}

void file_link_upload(struct file_link *link)
{
    struct err err;
    unsigned status = check_body(link->request, &err);
    if (status != 0)
        request_refuse(link->request, status, &err);
    else if (ask(link, &err) < 0)
        fail(link->request, &err);
    else if (send_body(link) == 0)
        report(link);
}
