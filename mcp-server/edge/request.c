/* What a request says: its fields, its query and its body. */
#include "mcp-server/edge/request.h"

#include <errno.h>
#include <poll.h>

#include "mcp-server/edge/seats.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"

/* A body that is read whole gets this long, and a second more for each 16 KiB that has come. */
#define BODY_GRACE_MS 10000
#define BODY_BYTES_PER_SECOND (16 * KIB)
#define ALL_BODIES_MAX_BYTES (256 * MIB)
/* So that a few large bodies can't shut out ordinary calls. The seats limit how many there are. */
#define BODY_FREE_BYTES (64 * KIB)

static size_t all_bodies_bytes;

void request_free(struct request *request)
{
    request_abort_on_hangup(request, NULL);
    buf_free(&request->reply_fields);
    all_bodies_bytes -= request->held_bytes;
    request->held_bytes = 0;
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

static int refuse_broken_body(struct request *request)
{
    struct err err;
    bool is_late = !request->reader->fault && errno == ETIMEDOUT;
    if (is_late)
        err_record(&err, ERR_LIMIT, "The body came too slowly. Send %u KiB a second at least.",
                   (unsigned)(BODY_BYTES_PER_SECOND / KIB));
    else
        err_record(&err, ERR_INVALID_ARGUMENT, "The body can't be read: %s.",
                   request->reader->fault ?: "the connection failed");
    request_refuse(request, is_late ? 408 : 400, &err);
    return -1;
}

static int refuse_for_room(struct request *request)
{
    struct err err;
    err_record(&err, ERR_UNAVAILABLE, "Paddock is handling too many large requests. Try again.");
    err.retry_after_seconds = 1;
    request_fail(request, &err);
    return -1;
}

static int hold_room(struct request *request, size_t body_bytes)
{
    size_t counted = body_bytes > BODY_FREE_BYTES ? body_bytes : 0;
    size_t others = all_bodies_bytes - request->held_bytes;
    if (others + counted > ALL_BODIES_MAX_BYTES)
        return -1;
    all_bodies_bytes = others + counted;
    request->held_bytes = counted;
    return 0;
}

int request_read_body(struct request *request, size_t max_bytes, struct buf *out_body)
{
    if (request->head->length > max_bytes)
        return refuse_size(request, max_bytes);

    int64_t start_ms = clock_monotonic_ms();
    for (size_t total = 0; request_has_more_body(request);) {
        int64_t earned_ms = (int64_t)(total * 1000 / BODY_BYTES_PER_SECOND);
        struct span piece;
        if (!request->is_known)
            seat_loosen(request->seat);
        int result = read_content(request, start_ms + BODY_GRACE_MS + earned_ms, &piece);
        seat_hold(request->seat);
        if (result < 0)
            return refuse_broken_body(request);

        total += piece.length;
        if (total > max_bytes)
            return refuse_size(request, max_bytes);
        if (hold_room(request, total) < 0)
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
