/* The edge's own answers, whole or in pieces. */
#include <ctype.h>
#include <time.h>

#include "mcp-server/edge/page.h"
#include "mcp-server/edge/request.h"
#include "mcp-server/edge/seats.h"
#include "mcp-server/rpc/refusal.h"

/* Up to this size, content is copied so that it goes out together with its framing. */
#define JOIN_MAX_BYTES (64 * KIB)

static const unsigned statuses[ERR_CODE_COUNT] = {
    [ERR_INTERNAL] = 500,    [ERR_INVALID_ARGUMENT] = 400, [ERR_NOT_FOUND] = 404,
    [ERR_CONFLICT] = 409,    [ERR_DENIED] = 403,           [ERR_LIMIT] = 429,
    [ERR_UNSUPPORTED] = 501, [ERR_UNAVAILABLE] = 503,
};

/* llhttp has them as NOT_FOUND, and its own look-up aborts on a status that it doesn't know. */
static void put_reason(struct buf *out, unsigned status)
{
#define REASON(number, name, string) {number, #string},
    static const struct {
        unsigned status;
        const char *name;
    } reasons[] = {HTTP_STATUS_MAP(REASON)};
#undef REASON

    const char *name = "";
    for (size_t i = 0; i < ARRAY_LENGTH(reasons) && !*name; i++)
        if (reasons[i].status == status)
            name = reasons[i].name;
    for (const char *at = name; *at; at++) {
        bool is_capital = at == name || at[-1] == '_' || status == HTTP_STATUS_OK;
        buf_append_byte(out, (uint8_t)(*at == '_' ? ' ' : is_capital ? *at : tolower(*at)));
    }
}

static void put_date(struct buf *out)
{
    char line[64];
    struct tm parts;
    if (gmtime_r(&(time_t){time(NULL)}, &parts))
        buf_append(out, line,
                   strftime(line, sizeof(line), "Date: %a, %d %b %Y %T GMT\r\n", &parts));
}

static bool may_have_content(unsigned status)
{
    return status != HTTP_STATUS_NO_CONTENT && status != HTTP_STATUS_NOT_MODIFIED;
}

static bool sends_content(const struct request *request)
{
    return may_have_content(request->status) && !request_is(request, "HEAD");
}

static bool is_chunked(const struct request *request)
{
    return request->unsent_bytes == REQUEST_LENGTH_UNKNOWN && request->head->minor_version > 0;
}

static void put_head(struct buf *out, struct request *request, unsigned status, const char *type,
                     uint64_t length)
{
    request->status = status;
    request->unsent_bytes = length;
    bool ends_with_close = length == REQUEST_LENGTH_UNKNOWN && !is_chunked(request);
    request->must_close |=
        request->head->wants_close || request_has_more_body(request) || ends_with_close;

    buf_printf(out, "HTTP/1.1 %u ", status);
    put_reason(out, status);
    buf_printf(out, "\r\nCache-Control: %s\r\nX-Content-Type-Options: nosniff\r\n",
               request->may_be_stored ? "no-cache" : "no-store");
    put_date(out);
    if (type)
        buf_printf(out, "Content-Type: %s\r\n", type);
    buf_append_span(out, buf_span(&request->reply_fields));
    out->failed |= request->reply_fields.failed;
    http_put_framing(out,
                     &(struct http_head){
                         .minor_version = request->head->minor_version,
                         .is_chunked = may_have_content(status) && is_chunked(request),
                         .has_length = may_have_content(status) && length != REQUEST_LENGTH_UNKNOWN,
                         .length = length,
                         .wants_close = request->must_close,
                     });
}

/* Sends `before`, `content` and `after`. `before` is used up. */
static int send_parts(struct request *request, struct buf *before, struct span content,
                      const char *after)
{
    struct channel *channel = request->channel;
    bool is_sent;
    if (before->length > 0 && content.length <= JOIN_MAX_BYTES) {
        buf_append_span(before, content);
        buf_append_string(before, after);
        is_sent = channel_write_buf(channel, before) == 0;
    } else {
        is_sent = channel_write_buf(channel, before) == 0 && channel_write(channel, content) == 0 &&
                  channel_write(channel, span_of_string(after)) == 0;
    }
    request->must_close |= !is_sent;
    return is_sent ? 0 : -1;
}

void request_reply(struct request *request, unsigned status, const char *type, struct span body)
{
    /* Too late for another answer: all that is left is to break off. */
    if (request->status != 0) {
        request->must_close = true;
        return;
    }
    OWNED_BUF head = {0};
    put_head(&head, request, status, type, body.length);
    if (!request->account)
        seat_loosen(request->seat);
    send_parts(request, &head, sends_content(request) ? body : span_of("", 0), "");
    seat_hold(request->seat);
}

void request_reply_json(struct request *request, unsigned status, const json_t *value)
{
    OWNED_BUF text = {0};
    if (value)
        json_append(&text, value);
    buf_append_byte(&text, '\n');
    if (!value || text.failed)
        request_reply(request, 500, "text/plain", span_of_string("Out of memory.\n"));
    else
        request_reply(request, status, "application/json", buf_span(&text));
}

static void refuse_with_page(struct request *request, unsigned status, const struct err *err)
{
    OWNED_BUF title = {0};
    OWNED_BUF body = {0};
    put_reason(&title, status);
    buf_append_string(&body, "<p>");
    page_put_text(&body, span_of_string(err->message));
    buf_append_string(&body, "</p>");
    page_reply(request, status,
               &(struct page){.title = buf_string(&title), .body = buf_span(&body)});
}

void request_refuse(struct request *request, unsigned status, const struct err *err)
{
    if (err->retry_after_seconds > 0)
        buf_printf(&request->reply_fields, "Retry-After: %u\r\n", err->retry_after_seconds);
    if (status == 401 && !strstr(buf_string(&request->reply_fields), "WWW-Authenticate: "))
        buf_append_string(&request->reply_fields, "WWW-Authenticate: Bearer realm=\"paddock\"\r\n");
    if (page_is_wanted(request)) {
        refuse_with_page(request, status, err);
        return;
    }

    OWNED_JSON *answer = local_error(err);
    request_reply_json(request, status, answer);
}

unsigned request_status_for(enum err_code code)
{
    return statuses[code];
}

void request_fail(struct request *request, const struct err *err)
{
    request_refuse(request, request_status_for(err->code), err);
}

void request_refuse_method(struct request *request, const char *allowed)
{
    struct err err;
    err_record(&err, ERR_INVALID_ARGUMENT, "%s is not served at this path. Use: %s.",
               request->head->method, allowed);
    buf_printf(&request->reply_fields, "Allow: %s\r\n", allowed);
    request_refuse(request, 405, &err);
}

int request_check_reads(struct request *request)
{
    if (request_is(request, "GET") || request_is(request, "HEAD"))
        return 0;
    request_refuse_method(request, "GET, HEAD");
    return -1;
}

int request_begin(struct request *request, unsigned status, const char *type, uint64_t length)
{
    if (request->status != 0)
        return -1;
    OWNED_BUF head = {0};
    put_head(&head, request, status, type, length);
    request->is_streaming = sends_content(request);
    return send_parts(request, &head, span_of("", 0), "");
}

int request_write(struct request *request, struct span piece)
{
    /* An empty chunk would be the last. */
    if (!sends_content(request) || piece.length == 0)
        return 0;
    if (!request->is_streaming || piece.length > request->unsent_bytes)
        return -1;

    OWNED_BUF size = {0};
    if (is_chunked(request))
        http_put_chunk_size(&size, piece.length);
    if (send_parts(request, &size, piece, is_chunked(request) ? "\r\n" : "") < 0)
        return -1;
    if (request->unsent_bytes != REQUEST_LENGTH_UNKNOWN)
        request->unsent_bytes -= piece.length;
    return 0;
}

int request_end(struct request *request)
{
    if (!request->is_streaming)
        return 0;
    if (request->unsent_bytes != REQUEST_LENGTH_UNKNOWN && request->unsent_bytes > 0)
        return -1;
    if (is_chunked(request) && channel_write(request->channel, span_of_string("0\r\n\r\n")) < 0)
        return -1;
    request->is_streaming = false;
    return 0;
}
