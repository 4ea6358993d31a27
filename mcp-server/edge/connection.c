#include "mcp-server/edge/connection.h"

#include <errno.h>
#include <sys/socket.h>

#include "mcp-server/edge/departure.h"
#include "mcp-server/edge/metrics.h"
#include "mcp-server/edge/routes.h"
#include "mcp-server/edge/seats.h"
#include "mcp-server/edge/tls.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"

#define HEAD_MAX_BYTES (32 * KIB)
/* For all of a head. The first one's time counts from the start, and includes TLS. */
#define HEAD_MS 10000
/* Longer than proxies keep a connection, so that it is they who close it. */
#define IDLE_MS 75000
#define REST_AFTER_MS 1000
#define LINGER_MS 10000
#define LINGER_STALL_MS 2000

struct connection {
    const struct site *site;
    struct address peer;
    struct seat seat;
    struct channel channel; /* we own its socket */
    struct http_reader reader;
};

enum ending {
    ENDING_NONE,
    ENDING_QUIET,  /* the client has sent nothing that is unread */
    ENDING_LINGER, /* it may have */
    ENDING_RESET,  /* an answer is incomplete, and must not pass for a whole one */
};

static struct request request_of(struct connection *connection)
{
    connection->channel.read_deadline_ms = 0;
    connection->channel.read_stall_ms = REQUEST_STALL_MS;
    connection->channel.write_stall_ms = REQUEST_STALL_MS;
    return (struct request){
        .site = connection->site,
        .channel = &connection->channel,
        .reader = &connection->reader,
        .head = &connection->reader.head,
        .peer = connection->peer,
        .seat = &connection->seat,
        .route = "none",
    };
}

static enum ending conclude(struct request *request)
{
    bool is_cut = request->channel->is_jammed || request->is_streaming;
    bool may_go_on =
        !request->must_close && !request->head->wants_close && !request_has_more_body(request);
    metrics_count_request(request->route, request->status);
    seat_loosen(request->seat);
    request_free(request);
    return is_cut ? ENDING_RESET : may_go_on ? ENDING_NONE : ENDING_LINGER;
}

/* For what never became a request. */
static enum ending refuse(struct connection *connection, unsigned status, const struct err *err)
{
    struct request request = request_of(connection);
    request.head = &(struct http_head){.method = "GET", .minor_version = 1, .wants_close = true};
    request_refuse(&request, status, err);
    return conclude(&request);
}

static enum ending refuse_head(struct connection *connection)
{
    const struct http_reader *reader = &connection->reader;
    struct err err;
    if (http_head_is_too_large(reader)) {
        bool is_target = reader->head.fields.length == 0 && reader->name.length == 0;
        err_record(&err, ERR_LIMIT, "A request's URL and headers may take %u KiB at most.",
                   (unsigned)(HEAD_MAX_BYTES / KIB));
        return refuse(connection, is_target ? 414 : 431, &err);
    }
    if (reader->fault) {
        err_record(&err, ERR_INVALID_ARGUMENT, "This is not a valid HTTP/1.1 request: %s.",
                   reader->fault);
        return refuse(connection, 400, &err);
    }
    if (errno == ETIMEDOUT && reader->head_bytes > 0) {
        err_record(&err, ERR_LIMIT, "A request's headers must arrive within %d seconds.",
                   HEAD_MS / 1000);
        return refuse(connection, 408, &err);
    }
    return ENDING_QUIET;
}

static enum ending serve_request(struct connection *connection)
{
    int result = http_read_head(&connection->reader);
    if (result < 0)
        return refuse_head(connection);
    /* Requests may still be buffered when the seat is lost. */
    if (result == 0 || socket_is_aborted(connection->channel.socket))
        return ENDING_QUIET;

    struct err err;
    struct request request = request_of(connection);
    if (seats_free() > 0) {
        seat_hold(&connection->seat);
        request.must_close = departure_has_begun();
        departure_adjust(1);
        routes_serve(&request);
        departure_adjust(-1);
    } else {
        err_record_retry(
            &err, ERR_UNAVAILABLE, 1,
            "Paddock is serving %zu requests and websockets, which is all that it can.",
            seats_count() - SEATS_SPARE);
        request.must_close = true;
        request_fail(&request, &err);
    }
    if (request.status == 0 && !request.must_close) {
        err_record(&err, ERR_INTERNAL, "The request was left without an answer.");
        request.must_close = true;
        request_fail(&request, &err);
    }
    return conclude(&request);
}

/* Returns whether another request has begun. */
static bool await_request(struct connection *connection)
{
    struct channel *channel = &connection->channel;
    int64_t now_ms = clock_monotonic_ms();
    channel->read_stall_ms = 0;
    channel->read_deadline_ms = now_ms + REST_AFTER_MS;
    int result = http_await_message(&connection->reader);
    if (result < 0 && errno == ETIMEDOUT) {
        http_reader_free(&connection->reader);
        channel->read_deadline_ms = now_ms + IDLE_MS;
        result = channel_rest(channel) == 0;
    }
    channel->read_deadline_ms = clock_monotonic_ms() + HEAD_MS;
    return result > 0;
}

static enum ending serve_requests(struct connection *connection)
{
    struct channel *channel = &connection->channel;
    struct err err;
    channel->read_deadline_ms = clock_monotonic_ms() + HEAD_MS;
    if (connection->site->has_tls && tls_serve(channel, &err) < 0)
        return err.code == ERR_UNSUPPORTED ? refuse(connection, 400, &err) : ENDING_QUIET;
    /* A client that says nothing gets no buffer. */
    if (!connection->site->has_tls && channel_rest(channel) < 0)
        return ENDING_QUIET;

    enum ending ending;
    while ((ending = serve_request(connection)) == ENDING_NONE)
        if (!await_request(connection))
            return ENDING_QUIET;
    return ending;
}

/* Closing with unread input sends a reset, which can destroy an answer that is still on its way. */
static void linger(struct socket *socket)
{
    static uint8_t discarded[64 * KIB];
    int64_t deadline_ms = clock_monotonic_ms() + LINGER_MS;
    for (int64_t now_ms; (now_ms = clock_monotonic_ms()) < deadline_ms;)
        if (socket_read(socket, discarded, sizeof(discarded), now_ms + LINGER_STALL_MS) <= 0)
            return;
}

static void connection_run(void *context)
{
    OWNED struct connection *connection = context;
    struct channel *channel = &connection->channel;
    OWNED_SOCKET *socket = channel->socket;

    enum ending ending = serve_requests(connection);
    http_reader_free(&connection->reader);
    channel->write_stall_ms = LINGER_STALL_MS;
    if (ending == ENDING_RESET)
        fd_reset_on_close(socket_fd(socket));
    else
        channel_finish(channel);
    channel_free(channel);
    if (ending == ENDING_LINGER)
        linger(socket);
    seat_leave(&connection->seat);
}

int connection_start(int fd, const struct address *peer, const struct site *site, struct err *err)
{
    OWNED_SOCKET *socket = NULL;
    if (socket_new(fd, &socket, err) < 0)
        return -1;
    socket_skip_empty_reads(socket);
    OWNED struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return err_no_memory(err);
    if (fiber_start(connection_run, connection, NULL, err) < 0)
        return -1;

    *connection = (struct connection){
        .site = site,
        .peer = *peer,
        .channel = {.socket = socket},
        .reader = {.channel = &connection->channel,
                   .type = HTTP_REQUEST,
                   .head_max_bytes = HEAD_MAX_BYTES},
    };
    seat_take(&TAKE(connection)->seat, TAKE(socket));
    return 0;
}
