#include "runtime/init/connection.h"

#include <errno.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/init/heap.h"
#include "runtime/pid1/listener.h"

/* A buffer that has grown past this is freed once it is empty. */
#define KEPT_BUFFER_BYTES (16 * KIB)
#define RECEIVE_MIN_BYTES (4 * KIB)
#define CONGESTED_BYTES (256 * KIB)
/* As many as a sandbox's previews may have open, and some for its streams. */
#define PASSINGS_MAX 320

/* A descriptor that waits to be sent. */
struct passing {
    int fd;
    size_t frame_at; /* in `queued` */
};

static struct {
    const struct connection_handlers *handlers;
    struct listener listener;
    struct watch peer;
    struct buf received;
    struct buf queued;
    size_t sent_bytes; /* of `queued` */
    size_t passing_count;
    struct passing passings[PASSINGS_MAX]; /* oldest first */
} connection;

void connection_free_buffers(void)
{
    buf_free(&connection.received);
    buf_free(&connection.queued);
    connection.sent_bytes = 0;
}

static void disconnect(void)
{
    watch_close(&connection.peer);
    while (connection.passing_count > 0)
        fd_close(&connection.passings[--connection.passing_count].fd);
    connection.handlers->on_lost();
    connection_free_buffers();
}

static void consume(struct buf *buf, size_t length)
{
    buf_consume(buf, length);
    if (buf->length == 0 && buf->capacity > KEPT_BUFFER_BYTES)
        buf_free(buf);
}

static void queue(uint32_t tag, enum init_type type, struct span payload)
{
    heap_note_frame(payload.length);
    init_frame_put(&connection.queued, &(struct init_frame){tag, (uint8_t)type, payload});
}

void connection_answer_error(uint32_t tag, const struct err *err)
{
    OWNED_BUF payload = {0};
    wire_put_err(&payload, err);
    queue(tag, INIT_ERROR, buf_span(&payload));
}

void connection_answer(uint32_t tag, const struct buf *payload)
{
    if (payload->failed) {
        struct err err;
        err_no_memory(&err);
        connection_answer_error(tag, &err);
        return;
    }
    queue(tag, INIT_OK, buf_span(payload));
}

void connection_answer_empty(uint32_t tag)
{
    queue(tag, INIT_OK, span_of("", 0));
}

void connection_answer_u32(uint32_t tag, uint32_t value)
{
    OWNED_BUF payload = {0};
    wire_put_u32(&payload, value);
    connection_answer(tag, &payload);
}

bool connection_is_congested(void)
{
    return connection.queued.length >= CONGESTED_BYTES;
}

static struct span unsent(void)
{
    return span_slice(buf_span(&connection.queued), connection.sent_bytes, SIZE_MAX);
}

/* Each goes with the first byte of its own frame, or the daemon would have to hold many. */
static int send_descriptors(void)
{
    for (struct passing *first = connection.passings; connection.passing_count > 0;) {
        while (connection.sent_bytes < first->frame_at) {
            ssize_t sent = send(connection.peer.fd, unsent().data,
                                first->frame_at - connection.sent_bytes, MSG_NOSIGNAL);
            if (sent < 0)
                return -1;
            connection.sent_bytes += (size_t)sent;
        }
        if (fd_send(connection.peer.fd, span_slice(unsent(), 0, 1), &first->fd, 1) < 0)
            return -1;
        connection.sent_bytes++;
        fd_close(&first->fd);
        memmove(first, first + 1, --connection.passing_count * sizeof(*first));
    }
    return 0;
}

int connection_answer_descriptor(uint32_t tag, int fd, struct err *err)
{
    if (connection.passing_count == PASSINGS_MAX) {
        fd_close(&fd);
        return err_set_retry(err, ERR_LIMIT, 1,
                             "Too many connections are being opened to this sandbox at once.");
    }
    connection.passings[connection.passing_count++] =
        (struct passing){fd, connection.queued.length};
    queue(tag, INIT_DESCRIPTOR, span_of("", 0));
    if (!connection.queued.failed)
        send_descriptors(); /* a failure shows again at the flush */
    return 0;
}

static int send_queued(void)
{
    ssize_t sent = send_descriptors();
    if (sent == 0)
        sent = send(connection.peer.fd, unsent().data, unsent().length, MSG_NOSIGNAL);
    /* The kernel caps the descriptors that one user has in flight, until the daemon takes some. */
    if (sent < 0 && errno != EAGAIN && errno != ETOOMANYREFS)
        return -1;

    connection.sent_bytes += (size_t)MAX(sent, 0);
    if (connection.sent_bytes == connection.queued.length) {
        consume(&connection.queued, connection.sent_bytes);
        connection.sent_bytes = 0;
    }
    return watch_set(&connection.peer, EPOLLIN | (connection.queued.length > 0 ? EPOLLOUT : 0));
}

void connection_flush(void)
{
    if (connection.queued.failed || (connection.queued.length > 0 && send_queued() < 0))
        disconnect();
}

static int handle_frames(void)
{
    struct span rest = buf_span(&connection.received);
    struct init_frame frame;
    long length;
    while ((length = init_frame_get(rest, &frame)) > 0) {
        heap_note_frame(frame.payload.length);
        connection.handlers->on_frame(&frame);
        rest = span_slice(rest, (size_t)length, SIZE_MAX);
    }
    consume(&connection.received, connection.received.length - rest.length);
    return length < 0 ? -1 : 0;
}

static int receive(void)
{
    /* The rest of a frame that has begun, so that a large one is allocated once. */
    struct wire header = wire_of(buf_span(&connection.received));
    uint32_t announced = wire_get_u32(&header);
    size_t frame_bytes = INIT_HEADER_BYTES + MIN(announced, INIT_PAYLOAD_MAX);
    size_t wanted = MAX(RECEIVE_MIN_BYTES, frame_bytes - connection.received.length);

    uint8_t *room = buf_reserve(&connection.received, wanted);
    if (!room)
        return -1;
    ssize_t length = recv(connection.peer.fd, room, wanted, 0);
    if (length <= 0)
        return length < 0 && errno == EAGAIN ? 0 : -1;
    buf_commit(&connection.received, (size_t)length);
    return handle_frames();
}

static void on_peer_ready(UNUSED struct watch *watch)
{
    if (receive() < 0)
        disconnect();
    connection_flush();
}

static void on_accepted(int fd)
{
    disconnect();
    connection.peer = watch_of(fd, on_peer_ready);
    OWNED_BUF hello = {0};
    wire_put_u32(&hello, INIT_PROTOCOL_VERSION);
    queue(0, INIT_HELLO, buf_span(&hello));
}

int connection_listen(int listen_fd, const struct connection_handlers *handlers, struct err *err)
{
    connection.handlers = handlers;
    connection.peer = watch_of(-1, on_peer_ready);
    if (listener_start(&connection.listener, listen_fd, on_accepted) < 0)
        return err_from_errno(err, "listen for the daemon");
    return 0;
}
