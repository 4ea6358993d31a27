#include <inttypes.h>

#include "mcp-server/edge/files/link.h"
#include "mcp-server/edge/files/names.h"
#include "runtime/base/log.h"
#include "runtime/base/text.h"

static int ask(struct file_link *link, const struct byte_range *range)
{
    json_t *hello = json_pack("{s:b, s:b}", "probe", request_is(link->request, "HEAD"), "follow",
                              file_link_has_switch(link, "follow"));
    if (range && range->from_end)
        json_object_set_new(hello, "last", json_integer((json_int_t)range->length));
    else if (range)
        json_object_update_new(hello, json_pack("{s:I, s:I}", "offset", (json_int_t)range->offset,
                                                "length", (json_int_t)range->length));
    struct err err;
    if (file_link_ask(link, hello, &err) == 0)
        return 0;
    request_fail(link->request, &err);
    return -1;
}

static void put_tag(struct buf *out, const json_t *answer)
{
    buf_append_byte(out, '"');
    text_encode_percent(out, json_get_span(answer, "file_version"), "");
    buf_append_byte(out, '"');
}

static void put_tag_field(struct file_link *link)
{
    struct buf *fields = &link->request->reply_fields;
    if (!json_has(link->door.answer, "size"))
        return;
    buf_append_string(fields, "Accept-Ranges: bytes\r\nETag: ");
    put_tag(fields, link->door.answer);
    buf_append_string(fields, "\r\n");
}

/* A download that is resumed must not go on with the rest of another file. */
static bool is_same_version(const struct file_link *link)
{
    struct span wanted;
    OWNED_BUF tag = {0};
    put_tag(&tag, link->door.answer);
    return http_find_field(link->request->head, "if-range", &wanted) == 0 ||
           span_equal(wanted, buf_span(&tag));
}

/* Only a file has a tag. `prefix` is "W/" for its weak form. */
static bool is_listed(const struct file_link *link, const char *name, const char *prefix)
{
    OWNED_BUF tag = {0};
    buf_append_string(&tag, prefix);
    put_tag(&tag, link->door.answer);
    return request_lists(link->request, name, "*") ||
           (json_has(link->door.answer, "size") && !tag.failed &&
            request_lists(link->request, name, buf_string(&tag)));
}

/* On failure it has answered. */
static int check_conditions(struct file_link *link)
{
    struct request *request = link->request;
    struct span unused;
    if (http_find_field(request->head, "if-match", &unused) > 0 &&
        !is_listed(link, "if-match", "")) {
        struct err err;
        err_record(&err, ERR_CONFLICT, "The file has changed. Download it from its start.");
        request_refuse(request, 412, &err);
        return -1;
    }
    if (!is_listed(link, "if-none-match", "") && !is_listed(link, "if-none-match", "W/"))
        return 0;
    put_tag_field(link);
    request_reply(request, 304, NULL, span_of("", 0));
    return -1;
}

static int begin(struct file_link *link, bool is_range)
{
    struct request *request = link->request;
    struct buf *fields = &request->reply_fields;
    const json_t *answer = link->door.answer;
    bool has_size = json_has(answer, "size");
    uint64_t size = (uint64_t)json_get_integer(answer, "size");
    uint64_t offset = (uint64_t)json_get_integer(answer, "offset");
    uint64_t length = (uint64_t)json_get_integer(answer, "length");
    if (is_range && length == 0) {
        struct err err;
        err_record(&err, ERR_INVALID_ARGUMENT,
                   "The range is not within the file's %" PRIu64 " bytes.", size);
        buf_printf(fields, "Content-Range: bytes */%" PRIu64 "\r\n", size);
        request_refuse(request, 416, &err);
        return -1;
    }

    if (is_range)
        buf_printf(fields, "Content-Range: bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64 "\r\n", offset,
                   offset + length - 1, size);
    put_tag_field(link);
    /* A sandbox wrote these bytes, and this is the API's origin: no browser may act on them. */
    names_put_disposition(fields, json_get_span(answer, "name"));
    buf_append_string(fields, "Content-Security-Policy: default-src 'none'; sandbox\r\n"
                              "Cross-Origin-Resource-Policy: same-origin\r\n"
                              "X-Accel-Buffering: no\r\n");
    return request_begin(request, is_range ? 206 : 200, "application/octet-stream",
                         has_size ? length : REQUEST_LENGTH_UNKNOWN);
}

/* An answer that isn't ended is broken off, which tells the client that it is incomplete. */
static void carry(struct file_link *link)
{
    OWNED_BUF content = {0};
    uint8_t type;
    for (uint32_t length;;) {
        if (file_link_read_header(link, &type, &length) < 0 ||
            file_link_read_exactly(link, length, &content) < 0)
            return;
        if (type != FRAME_STDOUT)
            break;
        if (request_write(link->request, buf_span(&content)) < 0)
            return;
    }

    struct err err;
    OWNED_JSON *end = NULL;
    if (file_link_parse_end(buf_span(&content), &end, &err) < 0)
        log_line("a download from %s broke off: %s",
                 json_get_string(link->door.greeting, "sandbox") ?: "?", err.message);
    else
        request_end(link->request);
}

void file_link_download(struct file_link *link)
{
    struct request *request = link->request;
    struct byte_range range;
    bool is_range =
        request_is(request, "GET") && names_parse_range(request_field(request, "range"), &range);
    if (ask(link, is_range ? &range : NULL) < 0)
        return;

    is_range &= json_has(link->door.answer, "size");
    if (is_range && !is_same_version(link)) {
        is_range = false;
        if (file_link_open(link) < 0 || ask(link, NULL) < 0)
            return;
    }
    if (check_conditions(link) < 0 || begin(link, is_range) < 0)
        return;
    request_abort_on_hangup(request, link->door.socket);
    carry(link);
}
