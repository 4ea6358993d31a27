#include "runtime/vm/channels.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/pid1/events.h"

struct channel {
    struct list link;
    uint32_t id;
    struct watch socket;
    channel_opened *on_opened;
    void *context;

    bool is_connecting;
    size_t credit;  /* how much more we may send */
    bool has_ended; /* the socket has no more for the link */

    struct buf inbound; /* for the socket */
    size_t owed;        /* written there, and not yet credited */
    bool peer_ended;
    bool is_shut;
    bool is_broken; /* the socket takes no more, but what it has sent is still read */
};

static struct {
    enum channel_side side;
    channel_connect *connect;
    struct list all;  /* the latest used last */
    size_t counts[2]; /* by side */
    uint32_t last_id;
} channels = {.all = {&channels.all, &channels.all}};

static const struct span nothing = {(const uint8_t *)"", 0};

void channels_init(enum channel_side side, channel_connect *connect)
{
    channels.side = side;
    channels.connect = connect;
    channels.last_id = side;
}

static enum channel_side side_of(uint32_t id)
{
    return (enum channel_side)(id % 2);
}

static struct channel *find(uint32_t id)
{
    for (struct list *link = channels.all.previous; link != &channels.all; link = link->previous) {
        struct channel *channel = CONTAINER_OF(link, struct channel, link);
        if (channel->id == id) {
            list_remove(link);
            list_append(&channels.all, link);
            return channel;
        }
    }
    return NULL;
}

/* Closes it so that its peer sees a failure, rather than an end. */
static void reset_socket(int *fd)
{
    fd_reset_on_close(*fd);
    fd_close(fd);
}

static void announce(struct channel *channel, const struct err *failure)
{
    if (channel->on_opened)
        TAKE(channel->on_opened)(channel->context, failure);
}

static void forget(struct channel *channel, bool resets)
{
    if (channel->on_opened) {
        struct err err;
        err_set(&err, ERR_UNAVAILABLE, "The connection into the VM was lost.");
        announce(channel, &err);
    }
    watch_set(&channel->socket, 0);
    if (resets)
        reset_socket(&channel->socket.fd);
    fd_close(&channel->socket.fd);
    channels.counts[side_of(channel->id)]--;
    list_remove(&channel->link);
    buf_free(&channel->inbound);
    free(channel);
}

void channels_drop_all(void)
{
    list_for_each(struct channel, channel, &channels.all, link)
        forget(channel, true);
}

static void write_inbound(struct channel *channel)
{
    struct buf *inbound = &channel->inbound;
    ssize_t sent = 0;
    if (channel->is_connecting || inbound->failed)
        return;
    if (inbound->length > 0 && !channel->is_broken) {
        sent = send(channel->socket.fd, inbound->data, inbound->length, MSG_NOSIGNAL);
        channel->is_broken = sent < 0 && errno != EAGAIN;
    }
    /* A sender that reads only once it has sent all would otherwise wait for good. */
    size_t taken = channel->is_broken ? inbound->length : (size_t)MAX(sent, 0);
    channel->owed += taken;
    buf_consume(inbound, taken);
    if (inbound->length > 0 || channel->is_broken)
        return;
    buf_free(inbound);
    if (channel->peer_ended && !channel->is_shut)
        shutdown(channel->socket.fd, SHUT_WR);
    channel->is_shut = channel->peer_ended;
}

static void give_credit(struct channel *channel)
{
    if (channel->owed < CHANNEL_WINDOW_BYTES / 2 || channel->peer_ended)
        return;
    OWNED_BUF payload = {0};
    wire_put_u32(&payload, (uint32_t)channel->owed);
    link_send_buf(LINK_CREDIT, channel->id, &payload);
    channel->owed = 0;
}

static int read_outbound(struct channel *channel)
{
    static uint8_t data[CHANNEL_WINDOW_BYTES / 2];
    if (channel->has_ended || channel->credit == 0)
        return 0;
    ssize_t length = recv(channel->socket.fd, data, MIN(sizeof(data), channel->credit), 0);
    if (length < 0)
        return errno == EAGAIN ? 0 : -1;

    channel->credit -= (size_t)length;
    channel->has_ended = length == 0;
    /* A failed write has taken the error that this read would have had. */
    if (length > 0 || !channel->is_broken)
        link_send(length > 0 ? LINK_DATA : LINK_END, channel->id, span_of(data, (size_t)length));
    return 0;
}

static void reset(struct channel *channel)
{
    link_send(LINK_RESET, channel->id, nothing);
    forget(channel, true);
}

/* After any change. It may free the channel. */
static void advance(struct channel *channel)
{
    write_inbound(channel);
    give_credit(channel);
    if (channel->has_ended && channel->is_shut) {
        forget(channel, false);
        return;
    }
    bool reads = !channel->has_ended && channel->credit > 0;
    bool writes = channel->is_connecting || channel->inbound.length > 0;
    if ((channel->is_broken && channel->has_ended) || channel->inbound.failed ||
        watch_set(&channel->socket, (reads ? EPOLLIN : 0) | (writes ? EPOLLOUT : 0)) < 0)
        reset(channel);
}

static void on_socket_ready(struct watch *watch)
{
    struct channel *channel = CONTAINER_OF(watch, struct channel, socket);
    channel->is_connecting = false;
    if (read_outbound(channel) < 0)
        reset(channel);
    else
        advance(channel);
}

static int check_room(enum channel_side side, struct err *err)
{
    if (channels.counts[side] < CHANNELS_MAX)
        return 0;
    return err_set_retry(err, ERR_LIMIT, 1, "The VM has %d connections already.", CHANNELS_MAX);
}

/* Takes `fd`, unless it fails. */
static struct channel *add(uint32_t id, int fd, struct err *err)
{
    struct channel *channel = calloc(1, sizeof(*channel));
    if (!channel) {
        err_no_memory(err);
        return NULL;
    }
    struct sockaddr_storage peer;
    *channel = (struct channel){
        .id = id,
        .socket = watch_of(fd, on_socket_ready),
        .is_connecting = getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) < 0,
        .credit = CHANNEL_WINDOW_BYTES,
    };
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    list_append(&channels.all, &channel->link);
    channels.counts[side_of(id)]++;
    return channel;
}

/*
 * A program in the guest may never close what its peer has, and nothing tells that from a
 * half-close. So when there is no room, the stalest of those makes way.
 */
static void make_room(void)
{
    if (channels.counts[channels.side] < CHANNELS_MAX)
        return;
    list_for_each(struct channel, channel, &channels.all, link) {
        bool is_left = channels.side == CHANNEL_SIDE_HOST ? channel->has_ended : channel->is_shut;
        if (is_left && side_of(channel->id) == channels.side) {
            reset(channel);
            return;
        }
    }
}

int channel_open(int fd, const struct buf *target, channel_opened *on_opened, void *context,
                 struct err *err)
{
    do
        channels.last_id += 2;
    while (find(channels.last_id));

    make_room();
    struct channel *channel =
        check_room(channels.side, err) < 0 ? NULL : add(channels.last_id, fd, err);
    if (!channel) {
        reset_socket(&fd);
        return -1;
    }
    channel->on_opened = on_opened;
    channel->context = context;
    link_send_buf(LINK_OPEN, channel->id, target);
    advance(channel);
    return 0;
}

static int handle_open(const struct init_frame *frame)
{
    if (side_of(frame->tag) == channels.side || find(frame->tag))
        return -1;

    struct wire target = wire_of(frame->payload);
    struct channel *channel = NULL;
    struct err err;
    int fd = -1;
    if (check_room(side_of(frame->tag), &err) == 0 && channels.connect(&target, &fd, &err) == 0)
        channel = add(frame->tag, fd, &err);
    if (channel) {
        link_send(LINK_OPENED, frame->tag, nothing);
        advance(channel);
        return 0;
    }
    fd_close(&fd);
    OWNED_BUF payload = {0};
    wire_put_err(&payload, &err);
    link_send_buf(LINK_RESET, frame->tag, &payload);
    return 0;
}

static void handle_reset(struct channel *channel, struct wire *wire)
{
    if (wire->rest.length > 0) {
        struct err err;
        wire_get_err(wire, &err);
        announce(channel, &err);
    }
    write_inbound(channel);
    forget(channel, true);
}

int channels_handle(const struct init_frame *frame)
{
    if (frame->type == LINK_OPEN)
        return handle_open(frame);

    /* We may have reset it while this was on its way. */
    struct channel *channel = find(frame->tag);
    struct wire wire = wire_of(frame->payload);
    if (!channel)
        return 0;

    switch (frame->type) {
    case LINK_OPENED:
        announce(channel, NULL);
        return 0;
    case LINK_DATA:
        if (channel->peer_ended ||
            channel->owed + channel->inbound.length + frame->payload.length > CHANNEL_WINDOW_BYTES)
            return -1;
        buf_append_span(&channel->inbound, frame->payload);
        break;
    case LINK_CREDIT:
        channel->credit += wire_get_u32(&wire);
        if (!wire_ok(&wire) || channel->credit > CHANNEL_WINDOW_BYTES)
            return -1;
        break;
    case LINK_END:
        channel->peer_ended = true;
        break;
    case LINK_RESET:
        handle_reset(channel, &wire);
        return 0;
    default:
        return -1;
    }
    advance(channel);
    return 0;
}
