/* /v1/stream: a pipe to the daemon, which speaks there as it does on its local socket. */
#include <sys/epoll.h>

#include "mcp-server/edge/routes.h"
#include "mcp-server/edge/seats.h"
#include "mcp-server/edge/websocket/upgrade.h"
#include "runtime/base/clock.h"

/* Output may be waiting in someone's pager. A client that also stops pinging goes much sooner. */
#define STALL_MS ((int64_t)60 * 60 * 1000)
/* For the daemon to take what came just before a close frame. */
#define LAST_INPUT_MS 45000

struct pipe {
    struct door door;
    struct buf token;
    struct websocket *websocket;
    struct fiber_lock sending; /* held until pass_output() returns */
    bool is_receiving;
    int64_t input_deadline_ms;
};

static void on_closing(void *context)
{
    struct pipe *pipe = context;
    if (pipe->is_receiving)
        pipe->input_deadline_ms = clock_monotonic_ms() + LAST_INPUT_MS;
    else if (pipe->door.socket)
        socket_abort(pipe->door.socket);
}

/* The client may take long over the last output, or over its close frame, but not on a held seat.
 */
static void on_door_changed(void *seat, uint32_t events)
{
    if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
        seat_loosen(seat);
}

/* The daemon hangs up alike when it is done, when it dies and when the token ends. */
static bool has_token_ended(const struct pipe *pipe)
{
    struct err err;
    OWNED_DOOR door = {0};
    return door_open(&door, DOOR_TOKEN, buf_span(&pipe->token), NULL, &err) < 0 &&
           err.code == ERR_DENIED;
}

static void pass_output(void *context)
{
    struct pipe *pipe = context;
    OWNED uint8_t *chunk = malloc(CODEC_FRAME_BYTES);
    for (ssize_t length;
         chunk && (length = door_read(&pipe->door, chunk, CODEC_FRAME_BYTES, FIBER_FOREVER)) > 0;)
        websocket_send(pipe->websocket, CODEC_BINARY, span_of(chunk, (size_t)length));

    if (!chunk)
        websocket_close(pipe->websocket, WEBSOCKET_TRY_AGAIN, "Out of memory.");
    else if (!socket_is_aborted(pipe->door.socket) && has_token_ended(pipe))
        websocket_close(pipe->websocket, WEBSOCKET_POLICY, UPGRADE_DENIED_REASON);
    else
        websocket_close(pipe->websocket, WEBSOCKET_NORMAL, "");
    fiber_unlock(&pipe->sending);
}

/* Once the daemon takes no more, input is dropped: its last output may still be on the way. */
static void pass_input(struct pipe *pipe)
{
    for (bool is_taken = true;;) {
        struct codec_piece piece;
        pipe->is_receiving = true;
        bool has_piece = websocket_receive(pipe->websocket, &piece);
        pipe->is_receiving = false;
        if (!has_piece)
            return;
        is_taken = is_taken &&
                   socket_write_all(pipe->door.socket, piece.bytes, pipe->input_deadline_ms) == 0;
    }
}

static void run(struct pipe *pipe, struct seat *seat)
{
    struct err err;
    if (socket_watch(pipe->door.socket, on_door_changed, seat) < 0) {
        websocket_close(pipe->websocket, WEBSOCKET_TRY_AGAIN, "Out of memory.");
        return;
    }
    fiber_lock_init(&pipe->sending);
    fiber_lock(&pipe->sending, FIBER_FOREVER);
    if (fiber_start(pass_output, pipe, NULL, &err) < 0) {
        websocket_close(pipe->websocket, WEBSOCKET_TRY_AGAIN, err.message);
        return;
    }
    pass_input(pipe);
    socket_abort(pipe->door.socket);
    fiber_lock(&pipe->sending, FIBER_FOREVER);
}

void websocket_serve_stream(struct request *request)
{
    struct pipe pipe = {.input_deadline_ms = FIBER_FOREVER};
    const struct websocket_options options = {
        .protocol = "paddock", .stall_ms = STALL_MS, .on_closing = on_closing, .context = &pipe};
    request_token(request, &pipe.token);
    if (upgrade_check(request, &options) == 0 &&
        request_open_door(request, NULL, &pipe.door) == 0 &&
        upgrade_accept(request, &options, &pipe.websocket) == 0)
        run(&pipe, request->seat);
    door_close(&pipe.door);
    buf_free(&pipe.token);
    upgrade_free(&pipe.websocket);
}
