/* A runner's end of a link: see mcp-server/link/link.h. */
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "mcp-server/edge/protocol.h"
#include "mcp-server/edge/routes.h"
#include "mcp-server/edge/seats.h"
#include "mcp-server/link/link.h"
#include "mcp-server/rpc/refusal.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"

/* For the handshake and the first line. */
#define OPENING_MS 10000
#define COMPLAINT_INTERVAL_MS 60000
#define DELIVERY_POLL_MS 200
#define RECORD_BYTES (16 * KIB)
#define OUTPUT_BYTES (64 * KIB)
/* Kept for /healthz and /metrics, so that a runner that is full isn't taken for dead. */
#define SEATS_FOR_PROBES 16

struct carrier {
    struct channel *channel;
    struct door door;
    struct buf early; /* what came behind the first line */
    bool has_input_ended;
    bool has_daemon_left;
    struct fiber_queue changed;
};

static int check_upgrade(struct request *request)
{
    if (!request_is(request, "GET")) {
        request_refuse_method(request, "GET");
        return -1;
    }
    if (request->head->wants_upgrade && request_lists(request, "upgrade", LINK_PROTOCOL) &&
        !request_has_more_body(request))
        return 0;

    struct err err;
    err_record(&err, ERR_INVALID_ARGUMENT,
               "Only a front can use this, with an upgrade to " LINK_PROTOCOL ".");
    buf_append_string(&request->reply_fields, "Upgrade: " LINK_PROTOCOL "\r\n");
    request_refuse(request, HTTP_STATUS_UPGRADE_REQUIRED, &err);
    return -1;
}

static void complain(const struct request *request, const struct err *err)
{
    static int64_t quiet_until_ms;
    if (err->code != ERR_DENIED || clock_monotonic_ms() < quiet_until_ms)
        return;
    quiet_until_ms = clock_monotonic_ms() + COMPLAINT_INTERVAL_MS;
    log_line("refused a link from %s: %s", address_format(&request->peer).text, err->message);
}

/* Until the peer has shown the key, its seat may go to a newcomer. */
static int authenticate(struct request *request, struct err *err)
{
    static const char agreement[] = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n"
                                    "Upgrade: " LINK_PROTOCOL "\r\n\r\n";
    struct channel *channel = request->channel;
    const struct http_reader *reader = request->reader;
    request->status = HTTP_STATUS_SWITCHING_PROTOCOLS;
    request->must_close = true;
    seat_loosen(request->seat);

    channel->read_deadline_ms = clock_monotonic_ms() + OPENING_MS;
    channel->early = span_slice(buf_span(&reader->input), reader->parsed, SIZE_MAX);
    int result = channel_write(channel, span_of_string(agreement)) < 0
                     ? err_set(err, ERR_UNAVAILABLE, "The peer has left.")
                     : link_accept(channel, err);
    channel->early = span_of("", 0);
    return result;
}

static int read_first_line(struct carrier *carrier, json_t **out_object, struct err *err)
{
    struct buf *text = &carrier->early;
    const uint8_t *end;
    while (!(end = memchr(buf_string(text), '\n', text->length))) {
        uint8_t *room = text->length < EDGE_PACKET_MAX ? buf_reserve(text, RECORD_BYTES) : NULL;
        ssize_t length = room ? channel_read(carrier->channel, room, RECORD_BYTES) : -1;
        if (length <= 0)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "A link's first line must come within %d seconds, and have less than %d "
                           "bytes.",
                           OPENING_MS / 1000, EDGE_PACKET_MAX);
        buf_commit(text, (size_t)length);
    }

    /* The parser's own message might quote a token. */
    size_t length = (size_t)(end - text->data);
    if (json_parse(span_of(text->data, length), out_object, err) < 0 ||
        !json_is_object(*out_object))
        return err_set(err, ERR_INVALID_ARGUMENT, "A link's first line must be a JSON object.");
    buf_consume(text, length + 1);
    return 0;
}

static int open_door(struct carrier *carrier, struct seat *seat, struct err *err)
{
    OWNED_JSON *object = NULL;
    if (read_first_line(carrier, &object, err) < 0)
        return -1;
    if (seats_free() <= SEATS_FOR_PROBES)
        return err_set(err, ERR_UNAVAILABLE, "This runner has as many links as it can hold.");
    seat_hold(seat);

    OWNED_BUF packet = {0};
    buf_append_string(&packet, "{\"front\":");
    json_append(&packet, object);
    buf_append_byte(&packet, '}');
    if (packet.failed)
        return err_no_memory(err);
    if (packet.length > EDGE_PACKET_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT, "A link's first line is too long.");
    return door_knock(&carrier->door, buf_span(&packet), err);
}

/* In the place of the daemon's greeting. */
static void refuse(struct channel *channel, const struct err *err)
{
    OWNED_BUF line = {0};
    OWNED_JSON *answer = local_error(err);
    if (!answer)
        return;
    json_append(&line, answer);
    buf_append_byte(&line, '\n');
    channel_write_buf(channel, &line);
}

/* Once the daemon takes no more, input is dropped: its last output may still be on the way. */
static void carry_input(void *context)
{
    struct carrier *carrier = context;
    struct socket *daemon = carrier->door.socket;
    bool is_taken = socket_write_all(daemon, buf_span(&carrier->early), FIBER_FOREVER) == 0;
    buf_free(&carrier->early);

    uint8_t record[RECORD_BYTES];
    ssize_t length;
    while ((length = channel_read(carrier->channel, record, sizeof(record))) > 0)
        is_taken = is_taken &&
                   socket_write_all(daemon, span_of(record, (size_t)length), FIBER_FOREVER) == 0;

    /* Anyone on the way could forge the end of the socket, but not TLS's own notice. */
    if (length == 0 && !carrier->channel->is_cut)
        shutdown(socket_fd(daemon), SHUT_WR);
    else
        socket_abort(carrier->channel->socket);
    carrier->has_input_ended = true;
    fiber_wake_all(&carrier->changed);
}

static int carry_output(struct carrier *carrier)
{
    OWNED uint8_t *piece = malloc(OUTPUT_BYTES);
    if (!piece)
        return -1;
    ssize_t length;
    while ((length = socket_read(carrier->door.socket, piece, OUTPUT_BYTES, FIBER_FOREVER)) > 0)
        if (channel_write(carrier->channel, span_of(piece, (size_t)length)) < 0)
            return -1;
    /* A daemon that hangs up with input unread causes a reset. */
    if (length < 0 && errno != ECONNRESET)
        return -1;
    channel_finish(carrier->channel);
    return 0;
}

static void on_front_changed(void *context, uint32_t events)
{
    struct carrier *carrier = context;
    if (events & EPOLLERR)
        socket_abort(carrier->door.socket);
}

static void on_daemon_changed(void *context, uint32_t events)
{
    struct carrier *carrier = context;
    if (events & (EPOLLHUP | EPOLLERR)) {
        carrier->has_daemon_left = true;
        fiber_wake_all(&carrier->changed);
    }
}

/* Whether the front's host has all that we sent. Until then, closing could reset some away. */
static bool is_delivered(const struct socket *socket)
{
    struct tcp_info info;
    return getsockopt(socket_fd(socket), IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) <
               0 ||
           info.tcpi_state == TCP_FIN_WAIT2 || info.tcpi_state == TCP_CLOSE;
}

/* The daemon may have ended only its output. Then the link lasts for as long as it reads. */
static void await_end(struct carrier *carrier)
{
    while (!carrier->has_input_ended &&
           !(carrier->has_daemon_left && is_delivered(carrier->channel->socket)))
        fiber_wait(&carrier->changed, carrier->has_daemon_left
                                          ? clock_monotonic_ms() + DELIVERY_POLL_MS
                                          : FIBER_FOREVER);
}

static int carry(struct carrier *carrier, struct err *err)
{
    struct channel *channel = carrier->channel;
    fiber_queue_init(&carrier->changed);
    socket_skip_empty_reads(carrier->door.socket);
    if (socket_watch(carrier->door.socket, on_daemon_changed, carrier) < 0 ||
        socket_watch(channel->socket, on_front_changed, carrier) < 0)
        return err_from_errno(err, "watch the link");
    if (fiber_start(carry_input, carrier, NULL, err) < 0)
        return -1;

    channel->read_deadline_ms = channel->read_stall_ms = channel->write_stall_ms = 0;
    if (carry_output(carrier) == 0)
        await_end(carrier);
    socket_abort(channel->socket);
    while (!carrier->has_input_ended)
        fiber_wait(&carrier->changed, FIBER_FOREVER);
    return 0;
}

void runner_link_serve(struct request *request)
{
    struct err err;
    if (check_upgrade(request) < 0)
        return;
    if (authenticate(request, &err) < 0) {
        complain(request, &err);
        return;
    }
    http_reader_free(request->reader);

    struct carrier carrier = {.channel = request->channel};
    if (open_door(&carrier, request->seat, &err) < 0 || carry(&carrier, &err) < 0)
        refuse(request->channel, &err);
    socket_watch(request->channel->socket, NULL, NULL);
    door_close(&carrier.door);
    buf_free(&carrier.early);
}
