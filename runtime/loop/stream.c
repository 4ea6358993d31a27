#include "runtime/loop/stream.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"

#define READ_BYTES (256 * KIB)

struct stream {
    uv_poll_t watch;
    int fd;
    int watched; /* the events that `watch` has now */
    const struct stream_events *events;
    void (*take_descriptor)(void *context, int fd);
    void *context;

    struct buf queue;
    size_t sent_bytes; /* of `queue` */
    bool paused;
    bool ended;
    bool broken;
};

static void on_ready(uv_poll_t *watch, int status, int ready);

static void rewatch(struct stream *stream)
{
    int wanted = 0;
    if (!stream->ended)
        wanted = stream->paused && !stream->broken ? UV_DISCONNECT : UV_READABLE;
    if (stream->queue.length > 0)
        wanted |= UV_WRITABLE;
    if (wanted != stream->watched && stream->fd >= 0)
        uv_poll_start(&stream->watch, wanted, on_ready);
    stream->watched = wanted;
}

/* Shutting the socket down makes the loop report it, through the next read. */
static void break_off(struct stream *stream)
{
    stream->broken = true;
    shutdown(stream->fd, SHUT_RDWR);
}

/* Returns how many bytes are dealt with. */
static size_t send_some(struct stream *stream, struct span data)
{
    ssize_t sent = send(stream->fd, data.data, data.length, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        break_off(stream);
    return stream->broken ? data.length : (size_t)MAX(sent, 0);
}

static void flush(struct stream *stream)
{
    stream->sent_bytes +=
        send_some(stream, span_slice(buf_span(&stream->queue), stream->sent_bytes, SIZE_MAX));
    if (stream->sent_bytes < stream->queue.length / 2)
        return;

    buf_consume(&stream->queue, stream->sent_bytes);
    stream->sent_bytes = 0;
    if (stream->queue.length > 0)
        return;
    buf_free(&stream->queue);
    if (stream->events->drained)
        stream->events->drained(stream->context);
}

static bool peer_is_gone(const struct stream *stream)
{
    struct pollfd state = {.fd = stream->fd};
    return poll(&state, 1, 0) > 0 && (state.revents & (POLLHUP | POLLERR));
}

/* The kernel closes the descriptors that we give it no room for. */
static ssize_t receive_some(struct stream *stream, void *out, size_t size)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control;
    struct iovec part = {out, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (!stream->take_descriptor)
        return recv(stream->fd, out, size, MSG_DONTWAIT);

    message.msg_control = &control;
    message.msg_controllen = CMSG_LEN(sizeof(int));
    ssize_t length = recvmsg(stream->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    int fd = -1;
    if (length > 0 && message.msg_controllen >= CMSG_LEN(sizeof(int)) &&
        control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&fd, control.space + CMSG_LEN(0), sizeof(fd));
    if (fd >= 0 || (length > 0 && (message.msg_flags & MSG_CTRUNC)))
        stream->take_descriptor(stream->context, fd);
    return length;
}

static void receive(struct stream *stream)
{
    static uint8_t data[READ_BYTES];
    ssize_t length = receive_some(stream, data, sizeof(data));
    if (length > 0) {
        stream->events->data(stream->context, span_of(data, (size_t)length));
    } else if (length == 0 || (errno != EAGAIN && errno != EINTR)) {
        stream->ended = true;
        stream->broken |= length < 0 || peer_is_gone(stream);
        stream->events->end(stream->context, stream->broken);
    }
}

static void on_ready(uv_poll_t *watch, int status, int ready)
{
    struct stream *stream = CONTAINER_OF(watch, struct stream, watch);
    if (status < 0) {
        /* libuv has stopped watching. What was sent to us can still be read. */
        stream->watched = 0;
        ready = UV_READABLE | UV_WRITABLE;
        break_off(stream);
    }

    if ((ready & UV_WRITABLE) && stream->queue.length > 0)
        flush(stream);
    /* A peer that has finished can have left only a socket's worth, so a pause needn't hold. */
    if ((ready & (UV_READABLE | UV_DISCONNECT)) && stream->fd >= 0 && !stream->ended)
        receive(stream);
    rewatch(stream);
}

int stream_new(int fd, const struct stream_events *events, void *context,
               struct stream **out_stream, struct err *err)
{
    OWNED_FD owned_fd = fd;
    OWNED struct stream *stream = calloc(1, sizeof(*stream));
    if (!stream)
        return err_no_memory(err);
    int result = uv_poll_init(uv_default_loop(), &stream->watch, fd);
    if (result < 0)
        return err_set(err, ERR_INTERNAL, "watch a socket: %s", uv_strerror(result));

    stream->fd = fd_take(&owned_fd);
    stream_set_events(stream, events, context);
    rewatch(stream);
    *out_stream = TAKE(stream);
    return 0;
}

static void on_closed(uv_handle_t *watch)
{
    struct stream *stream = CONTAINER_OF(watch, struct stream, watch);
    buf_free(&stream->queue);
    free(stream);
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    uv_close((uv_handle_t *)&stream->watch, on_closed);
    fd_close(&stream->fd);
}

void stream_set_events(struct stream *stream, const struct stream_events *events, void *context)
{
    stream->events = events;
    stream->context = context;
}

void stream_on_descriptor(struct stream *stream, void (*take)(void *context, int fd))
{
    stream->take_descriptor = take;
}

void stream_write(struct stream *stream, struct span data)
{
    if (stream->broken)
        return;
    if (stream->queue.length == 0)
        data = span_slice(data, send_some(stream, data), SIZE_MAX);
    buf_append_span(&stream->queue, data);
    if (buf_take_failure(&stream->queue))
        break_off(stream);
    rewatch(stream);
}

int stream_pass(struct stream *stream, struct span data, int fd)
{
    errno = EAGAIN;
    return stream->queue.length > 0 ? -1 : fd_send(stream->fd, data, &fd, 1);
}

void stream_finish(struct stream *stream)
{
    shutdown(stream->fd, SHUT_WR);
}

/* If its end has been reported already, the loop has nothing more to say: `drained` does. */
void stream_break(struct stream *stream)
{
    break_off(stream);
    buf_append_byte(&stream->queue, 0);
    rewatch(stream);
}

size_t stream_queued_bytes(const struct stream *stream)
{
    return stream->queue.length - stream->sent_bytes;
}

bool stream_is_broken(const struct stream *stream)
{
    return stream->broken;
}

void stream_pause(struct stream *stream, bool paused)
{
    stream->paused = paused;
    rewatch(stream);
}
