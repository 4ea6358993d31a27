/*
 * libwebsockets wants a socket and a loop of its own. Here each connection gets one end of a pair,
 * and we play both the network and the loop: write to the other end, service that one descriptor,
 * and read what came of it. So the library never polls, holds nothing back and has no timer to run,
 * and the only HTTP that its server sees is what we wrote.
 */
#include "runtime/websocket/codec.h"

#include <errno.h>
#include <libwebsockets.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/base/wire.h"

/* Each connection has a buffer of this size, though only control frames touch it in a server. */
#define READ_BYTES (16 * KIB)
#define HEADER_BYTES_MAX 14
#define CLOSE_REASON_MAX 123
#define CONNECT_TURNS_MAX 4

/* What to do at the next chance to write. */
struct codec_order {
    unsigned close_code; /* 0 for a frame */
    enum lws_write_protocol type;
    struct span bytes;
};

static struct lws_context *context;
static struct lws_vhost *vhost;

static int take_piece(struct codec *codec, struct span bytes)
{
    bool is_last = lws_is_final_fragment(codec->lws);
    if (bytes.length > 0 || is_last) {
        wire_put_u8(&codec->pieces, is_last);
        wire_put_bytes(&codec->pieces, bytes);
    }
    return codec->pieces.failed ? -1 : 0;
}

static int obey(struct codec *codec)
{
    static uint8_t frame[LWS_PRE + CODEC_FRAME_BYTES];
    const struct codec_order *order = TAKE(codec->order);
    if (!order)
        return 0;

    if (order->bytes.length > 0)
        memcpy(frame + LWS_PRE, order->bytes.data, order->bytes.length);
    if (order->close_code == 0)
        return lws_write(codec->lws, frame + LWS_PRE, order->bytes.length, order->type) < 0 ? -1
                                                                                            : 0;
    lws_close_reason(codec->lws, order->close_code, frame + LWS_PRE, order->bytes.length);
    return -1;
}

static int on_event(struct lws *lws, enum lws_callback_reasons reason, void *user UNUSED, void *in,
                    size_t length)
{
    switch (reason) {
    case LWS_CALLBACK_ESTABLISHED:
    case LWS_CALLBACK_CLIENT_ESTABLISHED:
    case LWS_CALLBACK_RECEIVE:
    case LWS_CALLBACK_CLIENT_RECEIVE:
    case LWS_CALLBACK_SERVER_WRITEABLE:
    case LWS_CALLBACK_CLIENT_WRITEABLE:
    case LWS_CALLBACK_WSI_DESTROY:
        break;
    default:
        return 0; /* for some of these `lws` is no real connection */
    }

    struct codec *codec = lws_get_opaque_user_data(lws);
    if (!codec)
        return -1;
    if (reason == LWS_CALLBACK_RECEIVE || reason == LWS_CALLBACK_CLIENT_RECEIVE)
        return take_piece(codec, span_of(in, length));
    if (reason == LWS_CALLBACK_SERVER_WRITEABLE || reason == LWS_CALLBACK_CLIENT_WRITEABLE)
        return obey(codec);
    if (reason == LWS_CALLBACK_WSI_DESTROY)
        codec->lws = NULL;
    else
        codec->is_open = true;
    return 0;
}

#define PROTOCOL(text)                                                      \
    {                                                                       \
        .name = (text), .callback = on_event, .rx_buffer_size = READ_BYTES, \
        .tx_packet_size = CODEC_FRAME_BYTES + HEADER_BYTES_MAX              \
    }

int codec_open(struct err *err)
{
    static const struct lws_protocols protocols[] = {PROTOCOL("mcp"), PROTOCOL("paddock"), {0}};
    static const lws_retry_bo_t no_pings = {0};
    const struct lws_context_creation_info settings = {
        .port = CONTEXT_PORT_NO_LISTEN_SERVER,
        .protocols = protocols,
        .options = LWS_SERVER_OPTION_EXPLICIT_VHOSTS | LWS_SERVER_OPTION_VALIDATE_UTF8,
        .uid = -1,
        .gid = -1,
        .pt_serv_buf_size = 2 * READ_BYTES,
        .retry_and_idle_policy = &no_pings,
        .http_proxy_address = "", /* or it would follow http_proxy */
    };

    lws_set_log_level(0, NULL);
    context = lws_create_context(&settings);
    vhost = context ? lws_create_vhost(context, &settings) : NULL;
    if (!vhost)
        return err_set(err, ERR_INTERNAL, "libwebsockets could not start.");
    lws_service(context, -1); /* it finishes starting in its first turn */
    return 0;
}

static void service(struct codec *codec, short events)
{
    if (!codec->lws)
        return;
    struct lws_pollfd ready = {lws_get_socket_fd(codec->lws), events, events};
    lws_service_fd(context, &ready);
}

/* Returns whether the library had written anything. */
static bool collect(struct codec *codec)
{
    static uint8_t chunk[CODEC_FRAME_BYTES + HEADER_BYTES_MAX];
    ssize_t length = recv(codec->fd, chunk, sizeof(chunk), MSG_DONTWAIT);
    if (length > 0)
        buf_append(&codec->output, chunk, (size_t)length);
    else if (length == 0 || errno != EAGAIN)
        codec->has_ended = true;
    return length > 0;
}

/* Lets the library write all that it has to, one frame a turn. */
static void flush(struct codec *codec)
{
    do
        service(codec, POLLOUT);
    while (collect(codec));

    codec->has_ended |= !codec->lws || codec->output.failed;
    codec->is_closing |= codec->has_ended || (codec->is_open && lws_get_close_length(codec->lws));
}

static bool has_unread(const struct codec *codec)
{
    uint8_t byte;
    return codec->lws && recv(lws_get_socket_fd(codec->lws), &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

static void feed_library(struct codec *codec, struct span input)
{
    while (input.length > 0 && !codec->has_ended) {
        struct span part = span_slice(input, 0, READ_BYTES);
        input = span_slice(input, part.length, SIZE_MAX);
        bool is_sent = send(codec->fd, part.data, part.length, MSG_DONTWAIT | MSG_NOSIGNAL) ==
                       (ssize_t)part.length;

        /* A turn reads at least a byte, unless the library has given up on the connection. */
        size_t turns = 0;
        do
            service(codec, POLLIN);
        while (has_unread(codec) && ++turns < part.length);
        flush(codec);
        if (!is_sent || turns == part.length)
            codec->has_ended = codec->is_closing = true;
    }
}

void codec_feed(struct codec *codec, struct span input)
{
    size_t sound_bytes = codec->is_open ? masking_check(&codec->masking, input) : input.length;
    feed_library(codec, span_slice(input, 0, sound_bytes));
    if (sound_bytes == input.length)
        return;
    codec_put_close(codec, LWS_CLOSE_STATUS_PROTOCOL_ERR,
                    codec->masking.is_wanted ? "A client must mask its frames."
                                             : "A server must not mask its frames.");
    codec->has_ended = codec->is_closing = true;
}

static void give_order(struct codec *codec, const struct codec_order *order)
{
    if (codec->is_closing || !codec->is_open)
        return;
    codec->order = order;
    lws_callback_on_writable(codec->lws);
    service(codec, POLLOUT);
    flush(codec);
    if (TAKE(codec->order))
        codec->has_ended = codec->is_closing = true;
}

void codec_put_frame(struct codec *codec, enum codec_frame kind, struct span bytes, bool is_last)
{
    static const enum lws_write_protocol types[] = {
        [CODEC_TEXT] = LWS_WRITE_TEXT,
        [CODEC_BINARY] = LWS_WRITE_BINARY,
        [CODEC_CONTINUATION] = LWS_WRITE_CONTINUATION,
        [CODEC_PING] = LWS_WRITE_PING,
    };
    give_order(codec, &(struct codec_order){.type = types[kind] | (is_last ? 0 : LWS_WRITE_NO_FIN),
                                            .bytes = span_slice(bytes, 0, CODEC_FRAME_BYTES)});
}

void codec_put_close(struct codec *codec, unsigned code, const char *reason)
{
    struct span text = span_slice(span_of_string(reason), 0, CLOSE_REASON_MAX);
    text.length -= text_cut_tail(text);
    give_order(codec, &(struct codec_order){.close_code = code, .bytes = text});
}

uint64_t codec_awaited_bytes(const struct codec *codec)
{
    return codec->is_open && !codec->is_closing ? lws_remaining_packet_payload(codec->lws) : 0;
}

bool codec_next_piece(struct span *pieces, struct codec_piece *out_piece)
{
    struct wire wire = wire_of(*pieces);
    out_piece->is_last = wire_get_u8(&wire);
    out_piece->bytes = wire_get_bytes(&wire);
    if (!wire_ok(&wire))
        return false;
    *pieces = wire.rest;
    return true;
}

int codec_start_server(struct codec *codec, struct span key, const char *protocol, struct err *err)
{
    OWNED_BUF request = {0};
    buf_printf(&request,
               "GET / HTTP/1.1\r\nHost: edge\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
               "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %.*s\r\n",
               (int)key.length, (const char *)key.data);
    if (protocol)
        buf_printf(&request, "Sec-WebSocket-Protocol: %s\r\n", protocol);
    buf_append_string(&request, "\r\n");
    if (request.failed)
        return err_no_memory(err);

    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return err_from_errno(err, "start a websocket");
    codec->fd = pair[0];
    codec->has_fd = true;
    codec->masking.is_wanted = true;

    /* It takes the descriptor, also on failure. */
    codec->lws = lws_adopt_socket_vhost(vhost, pair[1]);
    if (codec->lws) {
        lws_set_opaque_user_data(codec->lws, codec);
        codec_feed(codec, buf_span(&request));
    }
    if (!codec->is_open || codec->has_ended)
        return err_set(err, ERR_LIMIT, "No more websockets can be opened now.");
    return 0;
}

/* The library's client can't be given a socket, only an address. This is one in its spelling. */
static int listen_privately(int *out_fd, struct buf *out_address, struct err *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t length = sizeof(address) - 1;
    OWNED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address.sun_family)) < 0 ||
        listen(fd, 1) < 0 || getsockname(fd, (struct sockaddr *)&address, &length) < 0)
        return err_from_errno(err, "start a websocket");
    buf_printf(out_address, "+@%s", address.sun_path + 1);
    *out_fd = fd_take(&fd);
    return out_address->failed ? err_no_memory(err) : 0;
}

static bool leads_to_us(int fd)
{
    struct ucred peer;
    socklen_t length = sizeof(peer);
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.pid == getpid();
}

int codec_start_client(struct codec *codec, const char *host, const char *path,
                       const char *protocol, struct err *err)
{
    OWNED_FD listener_fd = -1;
    OWNED_BUF address = {0};
    if (listen_privately(&listener_fd, &address, err) < 0)
        return -1;

    codec->lws = lws_client_connect_via_info(&(struct lws_client_connect_info){
        .context = context,
        .vhost = vhost,
        .address = buf_string(&address),
        .host = host,
        .path = path,
        .protocol = protocol,
        .ssl_connection = LCCSCF_HTTP_NO_FOLLOW_REDIRECT,
        .opaque_user_data = codec,
    });
    codec->fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC);
    codec->has_fd = codec->fd >= 0;
    if (codec->has_fd && leads_to_us(codec->fd))
        for (int turn = 0; turn < CONNECT_TURNS_MAX && codec->output.length == 0; turn++)
            flush(codec);
    if (codec->output.length == 0 || codec->has_ended)
        return err_set(err, ERR_UNAVAILABLE, "libwebsockets could not start a connection.");
    return 0;
}

void codec_free(struct codec *codec)
{
    if (codec->has_fd)
        fd_close(&codec->fd);
    /* From 4.3 on, POLLHUP alone is not heeded, and unread input leaves the end to a timer. */
    service(codec, LWS_POLLHUP);
    if (codec->lws)
        lws_set_timeout(codec->lws, PENDING_TIMEOUT_USER_OK, LWS_TO_KILL_SYNC);
    if (codec->lws)
        lws_set_opaque_user_data(codec->lws, NULL);
    buf_free(&codec->output);
    buf_free(&codec->pieces);
    *codec = (struct codec){0};
}
