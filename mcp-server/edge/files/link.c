#include "mcp-server/edge/files/link.h"

#include "mcp-server/edge/page.h"
#include "mcp-server/edge/protocol.h"
#include "mcp-server/edge/routes.h"
#include "runtime/config/token.h"

static int refuse_token(struct request *request)
{
    struct err err;
    err_record(&err, ERR_DENIED,
               "This link is incomplete, has expired or was revoked. Ask for a new one.");
    /* A browser would answer a challenge that it knows by asking for a password. */
    buf_append_string(&request->reply_fields, "WWW-Authenticate: Paddock-Link\r\n");
    if (!page_is_wanted(request)) {
        request_refuse(request, 401, &err);
        return -1;
    }

    OWNED_BUF body = {0};
    buf_printf(&body, "<p>%s</p>", err.message);
    page_reply(request, 401, &(struct page){"This link doesn't work", .body = buf_span(&body)});
    return -1;
}

static bool is_kind(const struct file_link *link, const char *kind)
{
    return json_member_is(link->door.greeting, "kind", kind);
}

int file_link_open(struct file_link *link)
{
    struct request *request = link->request;
    struct err err;
    request_abort_on_hangup(request, NULL);
    door_close(&link->door);
    if (link->token.length == 0 || link->token.length > TOKEN_BYTES_MAX)
        return refuse_token(request);
    if (door_open(&link->door, DOOR_LINK, link->token, NULL, &err) < 0) {
        if (err.code == ERR_DENIED)
            return refuse_token(request);
        request_fail(request, &err);
        return -1;
    }
    if (!is_kind(link, "download") && !is_kind(link, "upload"))
        return refuse_token(request);
    return request_admit(request, door_account(&link->door), true);
}

int file_link_ask(struct file_link *link, json_t *members, struct err *err)
{
    OWNED_JSON *hello = members;
    if (json_object_set_new(hello, "open", json_string("file")) < 0)
        return err_no_memory(err);
    return door_ask(&link->door, hello, err);
}

bool file_link_has_switch(const struct file_link *link, const char *name)
{
    OWNED_BUF value = {0};
    return request_parameter(link->request, name, &value) && !http_is(buf_span(&value), "0") &&
           !http_is(buf_span(&value), "false");
}

int file_link_read_exactly(struct file_link *link, size_t length, struct buf *out)
{
    buf_truncate(out, 0);
    while (out->length < length) {
        size_t wanted = length - out->length;
        uint8_t *room = buf_reserve(out, wanted);
        ssize_t got = room ? door_read(&link->door, room, wanted, FIBER_FOREVER) : -1;
        if (got <= 0)
            return -1;
        buf_commit(out, (size_t)got);
    }
    return 0;
}

int file_link_read_header(struct file_link *link, uint8_t *out_type, uint32_t *out_length)
{
    OWNED_BUF header = {0};
    if (file_link_read_exactly(link, FRAME_HEADER_BYTES, &header) < 0)
        return -1;
    struct wire wire = wire_of(buf_span(&header));
    *out_type = wire_get_u8(&wire);
    *out_length = wire_get_u32(&wire);
    return *out_length <= FRAME_MAX_BYTES ? 0 : -1;
}

int file_link_parse_end(struct span content, json_t **out_end, struct err *err)
{
    OWNED_JSON *end = NULL;
    if (json_parse(content, &end, err) < 0)
        return err_set(err, ERR_INTERNAL, "The daemon's last frame can't be read.");
    const json_t *error = json_object_get(end, "error");
    if (error)
        return json_to_err(error, "The transfer failed.", err);
    *out_end = TAKE(end);
    return 0;
}

static void refuse_upload(struct request *request)
{
    struct err err;
    err_record(&err, ERR_INVALID_ARGUMENT,
               "This link is for downloading. To upload, ask file_link for one with direction "
               "\"upload\".");
    buf_append_string(&request->reply_fields, "Allow: GET, HEAD\r\n");
    request_refuse(request, 405, &err);
}

static void dispatch(struct file_link *link)
{
    struct request *request = link->request;
    bool reads = request_is(request, "GET") || request_is(request, "HEAD");
    bool is_download = is_kind(link, "download");
    if (reads)
        (is_download ? file_link_download : file_link_show_picker)(link);
    else if (request_is(request, "PUT") || request_is(request, "POST"))
        is_download ? refuse_upload(request) : file_link_upload(link);
    else
        request_refuse_method(request, is_download ? "GET, HEAD" : "GET, HEAD, PUT, POST");
}

void files_serve(struct request *request)
{
    struct span rest = span_slice(request->path, strlen(EDGE_FILES_PATH), SIZE_MAX);
    const uint8_t *slash = memchr(rest.data, '/', rest.length);
    size_t token_length = slash ? (size_t)(slash - rest.data) : rest.length;
    struct file_link link = {.request = request,
                             .token = span_slice(rest, 0, token_length),
                             .name = span_slice(rest, token_length + 1, SIZE_MAX)};
    if (file_link_open(&link) == 0)
        dispatch(&link);
    request_abort_on_hangup(request, NULL);
    door_close(&link.door);
}
