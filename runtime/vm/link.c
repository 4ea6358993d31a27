#include "runtime/vm/link.h"

#include <errno.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/pid1/events.h"

#define RECEIVE_BYTES (64 * KIB)
#define KEPT_BUFFER_BYTES (256 * KIB)
/* More than all channels' credit. Only a peer that has stopped reading gets here. */
#define QUEUED_MAX (192 * MIB)

static struct {
    const struct link_handlers *handlers;
    struct watch port;
    struct buf received;
    struct buf queued;
    size_t sent_bytes; /* of `queued` */
    bool is_corked;
    struct buf kept_back;
} self = {.port.fd = -1};

void link_close(void)
{
    watch_close(&self.port);
    buf_free(&self.received);
    buf_free(&self.queued);
    buf_free(&self.kept_back);
    self.sent_bytes = 0;
    self.is_corked = false;
}

bool link_is_open(void)
{
    return self.port.fd >= 0;
}

static void lose(void)
{
    link_close();
    self.handlers->on_lost();
}

static struct buf *outlet(void)
{
    return self.is_corked ? &self.kept_back : &self.queued;
}

void link_send(enum link_type type, uint32_t tag, struct span payload)
{
    if (!link_is_open())
        return;
    init_frame_put(outlet(), &(struct init_frame){tag, (uint8_t)type, payload});
    self.queued.failed |= outlet()->failed || outlet()->length > QUEUED_MAX;
}

void link_send_buf(enum link_type type, uint32_t tag, const struct buf *payload)
{
    self.queued.failed |= payload->failed && link_is_open();
    link_send(type, tag, buf_span(payload));
}

void link_cork(void)
{
    self.is_corked = true;
}

void link_uncork(bool drop)
{
    if (!drop)
        buf_append_span(&self.queued, buf_span(&self.kept_back));
    buf_free(&self.kept_back);
    self.is_corked = false;
}

static int send_queued(void)
{
    struct buf *queued = &self.queued;
    while (self.sent_bytes < queued->length) {
        ssize_t sent =
            write(self.port.fd, queued->data + self.sent_bytes, queued->length - self.sent_bytes);
        if (sent < 0 && errno != EAGAIN)
            return -1;
        if (sent <= 0)
            break;
        self.sent_bytes += (size_t)sent;
    }
    if (self.sent_bytes >= queued->length / 2) {
        buf_consume(queued, self.sent_bytes);
        self.sent_bytes = 0;
    }
    if (queued->length == 0 && queued->capacity > KEPT_BUFFER_BYTES)
        buf_free(queued);
    return watch_set(&self.port, EPOLLIN | (queued->length > 0 ? EPOLLOUT : 0));
}

void link_flush(void)
{
    if (link_is_open() && (self.queued.failed || send_queued() < 0))
        lose();
}

static int receive(void)
{
    uint8_t *room = buf_reserve(&self.received, RECEIVE_BYTES);
    ssize_t length = room ? read(self.port.fd, room, RECEIVE_BYTES) : 0;
    if (length <= 0)
        return length < 0 && errno == EAGAIN ? 0 : -1;
    buf_commit(&self.received, (size_t)length);

    struct span rest = buf_span(&self.received);
    struct init_frame frame;
    long frame_length;
    while ((frame_length = init_frame_get(rest, &frame)) > 0) {
        if (frame.payload.length > LINK_PAYLOAD_MAX || self.handlers->on_frame(&frame) < 0)
            return -1;
        rest = span_slice(rest, (size_t)frame_length, SIZE_MAX);
    }
    buf_consume(&self.received, self.received.length - rest.length);
    return frame_length < 0 ? -1 : 0;
}

static void on_port_ready(UNUSED struct watch *watch)
{
    if (receive() < 0)
        lose();
}

int link_open(int fd, const struct link_handlers *handlers, struct err *err)
{
    self.handlers = handlers;
    self.port = watch_of(fd, on_port_ready);
    if (fd_set_nonblocking(fd) == 0 && watch_set(&self.port, EPOLLIN) == 0)
        return 0;
    err_from_errno(err, "watch the link");
    link_close();
    return -1;
}
