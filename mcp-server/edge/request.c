/* What a request says: its fields, its query and its body. */
#include "mcp-server/edge/request.h"

#include <errno.h>
#include <poll.h>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"

/* A body that is read whole gets this long, and a second more for each 16 KiB that has come. */
#define BODY_GRACE_MS 10000
#define BODY_BYTES_PER_SECOND (16 * KIB)
#define BODY_CHECK_MS 500

void request_free(struct request *request)
{
    request_abort_on_hangup(request, NULL);
    buf_free(&request->reply_fields);
    claim_set(&request->body_claim, 0);
}

bool request_is(const struct request *request, const char *method)
{
    return strcmp(request->head->method, method) == 0;
}

struct span request_field(const struct request *request, const char *name)
{
    struct span value;
    return http_find_field(request->head, name, &value) == 1 ? value : span_of(NULL, 0);
}

bool request_lists(const struct request *request, const char *name, const char *item)
{
    struct wire fields = wire_of(buf_span(&request->head->fields));
    for (struct http_field field; http_next_field(&fields, &field);) {
        if (!http_is(field.name, name))
            continue;
        while (field.value.length > 0) {
            struct span entry = http_next_item(&field.value, ',');
            if (http_is(http_next_item(&entry, ';'), item))
                return true;
        }
    }
    return false;
}

bool request_parameter(const struct request *request, const char *name, struct buf *out_value)
{
    for (struct span rest = request->query; rest.length > 0;) {
        struct span value = http_next_item(&rest, '&');
        if (span_equal(http_next_item(&value, '='), span_of_string(name))) {
            text_decode_percent(out_value, value, true);
            return true;
        }
    }
    return false;
}

bool request_has_more_body(const struct request *request)
{
    return (request->head->is_chunked || request->head->length > 0) &&
           request->reader->stage != HTTP_STAGE_DONE;
}

static int invite_body(struct request *request)
{
    bool is_awaited = !request->has_begun_body && request->status == 0 &&
                      request->head->minor_version > 0 &&
                      request_lists(request, "expect", "100-continue");
    request->has_begun_body = true;
    if (!is_awaited)
        return 0;
    return channel_write(request->channel, span_of_string("HTTP/1.1 100 Continue\r\n\r\n"));
}

/* Only content counts as progress, since a chunk's framing can be drawn out for ever. */
static int read_content(struct request *request, int64_t deadline_ms, struct span *out_piece)
{
    *out_piece = span_of("", 0);
    int result = request_has_more_body(request) ? invite_body(request) : 0;
    request->channel->read_deadline_ms = deadline_ms;
    while (result == 0 && out_piece->length == 0 && request_has_more_body(request))
        result = http_read_body(request->reader, out_piece);
    request->channel->read_deadline_ms = 0;
    return result;
}

int request_read_piece(struct request *request, struct span *out_piece)
{
    return read_content(request, clock_monotonic_ms() + REQUEST_STALL_MS, out_piece);
}

static int refuse_size(struct request *request, size_t max_bytes)
{
    struct err err;
    err_record(&err, ERR_LIMIT,
               "The body may have %zu bytes at most. For big files, use file_link.", max_bytes);
    request_refuse(request, 413, &err);
    return -1;
}

static bool is_late(const struct request *request)
{
    return !request->reader->fault && errno == ETIMEDOUT && !request->channel->is_jammed;
}

static int refuse_broken_body(struct request *request)
{
    struct err err;
    bool was_late = is_late(request);
    if (was_late)
        err_record(&err, ERR_LIMIT, "The body came too slowly. Send %u KiB a second at least.",
                   (unsigned)(BODY_BYTES_PER_SECOND / KIB));
    else
        err_record(&err, ERR_INVALID_ARGUMENT, "The body can't be read: %s.",
                   request->reader->fault ?: "the connection failed");
    request_refuse(request, was_late ? 408 : 400, &err);
    return -1;
}

static int refuse_for_room(struct request *request)
{
    struct err err;
    err_record_retry(&err, ERR_UNAVAILABLE, 1, "Too many large requests are under way. Try again.");
    request_fail(request, &err);
    return -1;
}

int request_read_body(struct request *request, size_t max_bytes, request_check *check,
                      void *context, struct buf *out_body)
{
    if (request->head->length > max_bytes)
        return refuse_size(request, max_bytes);

    request->body_claim = (struct claim){.account = request->account, .budget = BUDGET_BODIES};
    int64_t start_ms = clock_monotonic_ms();
    int64_t moved_ms = start_ms;
    int64_t check_ms = check ? start_ms + BODY_CHECK_MS : FIBER_FOREVER;
    for (size_t total = 0; request_has_more_body(request);) {
        int64_t end_ms = start_ms + BODY_GRACE_MS + (int64_t)(total * 1000 / BODY_BYTES_PER_SECOND);
        end_ms = MIN(end_ms, moved_ms + REQUEST_STALL_MS);
        struct span piece;
        int result = read_content(request, MIN(end_ms, check_ms), &piece);
        if (result < 0 && check && check_ms < end_ms && is_late(request)) {
            int64_t asked_ms = clock_monotonic_ms();
            if (check(request, context) < 0)
                return -1;
            start_ms += clock_monotonic_ms() - asked_ms; /* that wait is not the client's */
            check_ms = clock_monotonic_ms() + BODY_CHECK_MS;
            continue;
        }
        if (result < 0)
            return refuse_broken_body(request);

        moved_ms = clock_monotonic_ms();
        total += piece.length;
        if (total > max_bytes)
            return refuse_size(request, max_bytes);
        if (!claim_try(&request->body_claim, total))
            return refuse_for_room(request);
        buf_append_span(out_body, piece);
    }
    return out_body->failed ? refuse_for_room(request) : 0;
}

void request_abort_on_hangup(struct request *request, struct socket *other)
{
    if (socket_abort_on_hangup(request->channel->socket, other) < 0)
        socket_abort(other);
}

bool request_has_hung_up(const struct request *request)
{
    struct pollfd client = {.fd = socket_fd(request->channel->socket), .events = POLLRDHUP};
    return socket_is_aborted(request->channel->socket) || poll(&client, 1, 0) > 0;
}
