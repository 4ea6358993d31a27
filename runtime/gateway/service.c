#include "runtime/gateway/service.h"

#include <errno.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/json/lines.h"
#include "runtime/loop/socket.h"

#define PEERS_MAX 32
#define QUEUE_MAX_BYTES (16 * MIB)
#define ACCEPT_RETRY_MS 100

struct service {
    struct service_options options;
    struct socket *listener;
    struct list peers;
    size_t peer_count;
};

struct peer {
    struct list link;
    struct service *service;
    struct socket *socket;
    struct buf queue; /* what the socket had no room for */
    bool dropped;
};

static void drop(struct peer *peer)
{
    if (peer->dropped)
        return;
    peer->dropped = true;
    socket_abort(peer->socket);
}

static void flush(void *context, uint32_t events UNUSED)
{
    struct peer *peer = context;
    if (peer->dropped || peer->queue.length == 0)
        return;
    ssize_t sent = send(socket_fd(peer->socket), peer->queue.data, peer->queue.length,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN)
        drop(peer);
    buf_consume(&peer->queue, (size_t)MAX(sent, 0));
    if (peer->queue.length == 0)
        buf_free(&peer->queue);
}

static void send_line(struct peer *peer, const json_t *message)
{
    json_append(&peer->queue, message);
    buf_append_byte(&peer->queue, '\n');
    if (peer->queue.failed || peer->queue.length > QUEUE_MAX_BYTES)
        drop(peer);
    flush(peer, 0);
}

void service_send(struct service *service, const json_t *event)
{
    list_for_each(struct peer, peer, &service->peers, link)
        send_line(peer, event);
}

static int run(const struct service *service, const struct json_lines *lines, json_t *answer,
               struct err *err)
{
    if (lines->too_long)
        return err_set(err, ERR_LIMIT, "The request is longer than %zu bytes.", lines->max_bytes);
    OWNED_JSON *request = NULL;
    /* The parser's own words would quote the request, which may hold a secret. */
    if (json_parse(buf_span(&lines->line), &request, err) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The request is not valid JSON.");

    const char *name = json_get_string(request, "op");
    for (const struct service_op *op = service->options.ops; name && op->name; op++)
        if (strcmp(op->name, name) == 0)
            return op->run(request, answer, err);
    return err_set(err, ERR_UNSUPPORTED, "The gateway has no operation \"%.64s\".",
                   name ? name : "");
}

static void answer_line(struct peer *peer, const struct json_lines *lines)
{
    struct err err;
    OWNED_JSON *answer = json_pack("{sb}", "ok", true);
    if (answer && run(peer->service, lines, answer, &err) < 0) {
        json_decref(answer);
        answer = json_pack("{so}", "error", json_from_err(&err));
    }
    if (answer)
        send_line(peer, answer);
    else
        drop(peer);
}

static void serve(struct peer *peer)
{
    const struct service_options *options = &peer->service->options;
    CLEANUP(json_lines_free) struct json_lines lines = {.max_bytes = options->request_max_bytes};
    if (socket_watch(peer->socket, flush, peer) < 0)
        return;
    if (options->connected)
        options->connected();

    uint8_t data[16 * KIB];
    ssize_t length;
    while ((length = socket_read(peer->socket, data, sizeof(data), FIBER_FOREVER)) > 0) {
        struct span input = span_of(data, (size_t)length);
        while (!peer->dropped && json_lines_feed(&lines, &input) != JSON_LINE_NONE)
            answer_line(peer, &lines);
        explicit_bzero(data, (size_t)length);
    }
    /* A peer that has finished asking may still be reading. */
    while (peer->queue.length > 0 && socket_await_writable(peer->socket, FIBER_FOREVER) == 0)
        continue;
}

static void peer_main(void *context)
{
    OWNED struct peer *peer = context;
    serve(peer);
    list_remove(&peer->link);
    peer->service->peer_count--;
    socket_close(&peer->socket);
    buf_free(&peer->queue);
}

static int admit(struct service *service, int fd, struct err *err)
{
    OWNED_SOCKET *socket = NULL;
    if (socket_new(fd, &socket, err) < 0)
        return -1;
    if (service->options.one_peer) {
        list_for_each(struct peer, old, &service->peers, link)
            drop(old);
    } else if (service->peer_count == PEERS_MAX) {
        return err_set(err, ERR_LIMIT, "%d are open already.", PEERS_MAX);
    }

    struct peer *peer = calloc(1, sizeof(*peer));
    if (!peer)
        return err_no_memory(err);
    if (fiber_start(peer_main, peer, NULL, err) < 0) {
        free(peer);
        return -1;
    }
    peer->service = service;
    peer->socket = TAKE(socket);
    list_append(&service->peers, &peer->link);
    service->peer_count++;
    return 0;
}

static void accept_main(void *context)
{
    struct service *service = context;
    for (struct err err;;) {
        int fd = accept4(socket_fd(service->listener), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0 && admit(service, fd, &err) < 0)
            log_line("take a connection: %s", err.message);
        if (fd < 0 &&
            (errno != EAGAIN || socket_await_readable(service->listener, FIBER_FOREVER) < 0))
            fiber_sleep(ACCEPT_RETRY_MS);
    }
}

int service_open(int listen_fd, const struct service_options *options, struct service **out_service,
                 struct err *err)
{
    OWNED_SOCKET *listener = NULL;
    if (socket_new(listen_fd, &listener, err) < 0)
        return -1;
    if (fd_set_nonblocking(listen_fd) < 0)
        return err_from_errno(err, "use the listening socket");
    struct service *service = calloc(1, sizeof(*service));
    if (!service)
        return err_no_memory(err);
    if (fiber_start(accept_main, service, NULL, err) < 0) {
        free(service);
        return -1;
    }

    service->options = *options;
    service->listener = TAKE(listener);
    list_init(&service->peers);
    if (out_service)
        *out_service = service;
    return 0;
}
