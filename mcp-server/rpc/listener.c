#include "mcp-server/rpc/listener.h"

#include <errno.h>
#include <sys/socket.h>

#include "mcp-server/edge/protocol.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/loop/fiber.h"

#define RETRY_MS 100

struct listener {
    uv_poll_t watch;
    listener_serve *serve;
    void *context;
    bool *has_edge;
    int fd; /* -1 once nothing more can come */
    int (*take)(struct listener *listener, struct err *err);
    /* Each has a cap of its own, so that the network can't lock the operator out. */
    size_t connection_count;
    size_t connection_max;
    struct fiber_queue readable;
};

struct connection {
    struct listener *listener;
    int fd;
    json_t *proof;
};

static void connection_main(void *context)
{
    OWNED struct connection *connection = context;
    struct listener *listener = connection->listener;
    listener->serve(listener->context, connection->fd, connection->proof);
    json_decref(connection->proof);
    listener->connection_count--;
}

/* Takes `fd`. */
static int adopt(struct listener *listener, int fd, json_t *proof, struct err *err)
{
    OWNED_FD owned_fd = fd;
    OWNED struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return err_no_memory(err);
    if (fiber_start(connection_main, connection, NULL, err) < 0)
        return -1;
    *TAKE(connection) = (struct connection){listener, fd_take(&owned_fd), json_incref(proof)};
    listener->connection_count++;
    return 0;
}

static int accept_one(struct listener *listener, struct err *err)
{
    int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED ? 0 : err_from_errno(err, "accept");
    return adopt(listener, fd, NULL, err);
}

static int receive_one(struct listener *listener, struct err *err)
{
    char packet[EDGE_PACKET_MAX];
    OWNED_FD fd = -1;
    ssize_t length = fd_receive(listener->fd, packet, sizeof(packet), &fd, 1);
    if (length < 0)
        return errno == EAGAIN ? 0 : err_from_errno(err, "hear the edge");
    if (length == 0) {
        *listener->has_edge = false;
        listener->fd = -1;
        return 0;
    }

    /* The parser's own message might quote a token. */
    OWNED_JSON *proof = NULL;
    if (fd < 0 || json_parse(span_of(packet, (size_t)length), &proof, err) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "the edge's packet makes no sense");
    return adopt(listener, fd_take(&fd), proof, err);
}

static void on_readable(uv_poll_t *watch, int status UNUSED, int ready UNUSED)
{
    fiber_wake_all(&CONTAINER_OF(watch, struct listener, watch)->readable);
}

static void listener_main(void *context)
{
    struct listener *listener = context;
    for (bool failing = false; listener->fd >= 0;) {
        struct err err;
        uv_poll_start(&listener->watch, UV_READABLE, on_readable);
        fiber_wait(&listener->readable, FIBER_FOREVER);
        int result =
            listener->connection_count < listener->connection_max
                ? listener->take(listener, &err)
                : err_set(&err, ERR_LIMIT, "there are %zu already", listener->connection_max);
        if (result < 0 && !failing)
            log_line("take a connection: %s", err.message);
        failing = result < 0;

        /* Clients wait in the socket's queue until there is room again. */
        if (failing) {
            uv_poll_stop(&listener->watch);
            fiber_sleep(RETRY_MS);
        }
    }
    uv_poll_stop(&listener->watch);
}

static int start(struct listener *listener, int fd, listener_serve *serve, void *context,
                 struct err *err)
{
    listener->serve = serve;
    listener->context = context;
    listener->fd = fd;
    fiber_queue_init(&listener->readable);
    int result = uv_poll_init(uv_default_loop(), &listener->watch, fd);
    if (result < 0)
        return err_set(err, ERR_INTERNAL, "watch the socket: %s", uv_strerror(result));
    return fiber_start(listener_main, listener, NULL, err);
}

int listener_open_socket(int listen_fd, listener_serve *serve, void *context, struct err *err)
{
    static struct listener listener = {.take = accept_one, .connection_max = 4096};
    return start(&listener, listen_fd, serve, context, err);
}

int listener_open_door(int door_fd, listener_serve *serve, void *context, bool *has_edge,
                       struct err *err)
{
    static struct listener listener = {.take = receive_one, .connection_max = 12288};
    listener.has_edge = has_edge;
    return start(&listener, door_fd, serve, context, err);
}
