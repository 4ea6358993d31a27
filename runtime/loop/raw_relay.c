#include "runtime/loop/raw_relay.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/fd.h"

/* Together they take a quarter of what the kernel lets one user have in pipes. */
#define PIPE_BYTES (256 * KIB)
#define PIPES_MAX 64
#define COPY_BYTES (64 * KIB)
/* After so many, the other connections have their turn. */
#define MOVES_PER_TURN 8

struct pipe {
    struct list link;
    int fds[2];
};

static struct list spare_pipes = {&spare_pipes, &spare_pipes};
static size_t pipe_count;

/* NULL if there are too many. */
static struct pipe *pipe_take(void)
{
    struct pipe *spare = list_first(&spare_pipes, struct pipe, link);
    if (spare) {
        list_remove(&spare->link);
        return spare;
    }
    OWNED struct pipe *pipe = pipe_count < PIPES_MAX ? malloc(sizeof(*pipe)) : NULL;
    if (!pipe || pipe2(pipe->fds, O_NONBLOCK | O_CLOEXEC) < 0)
        return NULL;
    fcntl(pipe->fds[0], F_SETPIPE_SZ, (int)PIPE_BYTES);
    pipe_count++;
    return TAKE(pipe);
}

/* One that still holds bytes must never serve another connection. */
static void pipe_give_up(struct flow *flow)
{
    if (flow->pipe && flow->piped_bytes == 0) {
        list_append(&spare_pipes, &flow->pipe->link);
    } else if (flow->pipe) {
        fd_close(&flow->pipe->fds[0]);
        fd_close(&flow->pipe->fds[1]);
        free(flow->pipe);
        pipe_count--;
    }
    flow->pipe = NULL;
    flow->piped_bytes = 0;
}

static struct flow *opposite(struct raw_relay *relay, const struct flow *flow)
{
    return flow == &relay->out ? &relay->back : &relay->out;
}

/* These two take a call's result, and return how many bytes it moved. */

static size_t note_read(struct raw_relay *relay, struct flow *flow, ssize_t length)
{
    if (length > 0)
        return (size_t)length;
    flow->readable = false;
    if (length < 0 && errno == EAGAIN)
        return 0;

    /* A write to the same socket may have taken the error, and then a reset reads as an end. */
    struct flow *other = opposite(relay, flow);
    flow->ended = true;
    if (length < 0 || other->lost)
        relay->failed = true;
    else if (!other->ended)
        shutdown(socket_fd(flow->to), SHUT_WR);
    return 0;
}

static size_t note_write(struct flow *flow, ssize_t length)
{
    if (length >= 0)
        return (size_t)length;
    if (errno == EAGAIN)
        flow->blocked = true;
    else
        flow->lost = true;
    return 0;
}

static void move_by_pipe(struct raw_relay *relay, struct flow *flow)
{
    const int *fds = flow->pipe->fds;
    if (flow->piped_bytes == 0)
        flow->piped_bytes = note_read(
            relay, flow,
            splice(socket_fd(flow->from), NULL, fds[1], NULL, PIPE_BYTES, SPLICE_F_NONBLOCK));
    if (flow->piped_bytes > 0)
        flow->piped_bytes -= note_write(flow, splice(fds[0], NULL, socket_fd(flow->to), NULL,
                                                     flow->piped_bytes, SPLICE_F_NONBLOCK));
    if (flow->piped_bytes == 0)
        pipe_give_up(flow);
}

/* Slower, but what the receiver can't take stays in the sender's socket, so it holds nothing. */
static void move_by_copy(struct raw_relay *relay, struct flow *flow)
{
    static uint8_t data[COPY_BYTES];
    int from_fd = socket_fd(flow->from);
    size_t length = note_read(relay, flow, recv(from_fd, data, sizeof(data), MSG_PEEK));
    if (length > 0)
        length = note_write(flow, send(socket_fd(flow->to), data, length, MSG_NOSIGNAL));
    if (length > 0 && recv(from_fd, data, length, MSG_TRUNC) != (ssize_t)length)
        relay->failed = true;
}

static bool can_move(const struct raw_relay *relay, const struct flow *flow)
{
    return !relay->failed && !flow->held && !flow->ended && !flow->blocked && !flow->lost &&
           (flow->readable || flow->piped_bytes > 0);
}

static void on_client(void *context, uint32_t events);
static void on_server(void *context, uint32_t events);

static void watch_source(struct raw_relay *relay, const struct flow *flow)
{
    if (socket_watch(flow->from, flow == &relay->out ? on_client : on_server, relay) < 0)
        relay->failed = true;
}

static void pump(struct raw_relay *relay, struct flow *flow)
{
    for (int moves = 0; can_move(relay, flow); moves++) {
        /* With bytes in the pipe it goes on, since the source may have nothing left to report. */
        if (moves >= MOVES_PER_TURN && flow->piped_bytes == 0) {
            watch_source(relay, flow);
            return;
        }
        if (!flow->pipe)
            flow->pipe = pipe_take();
        if (flow->pipe)
            move_by_pipe(relay, flow);
        else
            move_by_copy(relay, flow);
    }
}

static bool is_over(const struct raw_relay *relay)
{
    return relay->failed || (relay->out.ended && relay->back.ended);
}

static void settle(struct raw_relay *relay)
{
    /* What a peer said before its reset is passed on first. */
    if ((relay->out.lost && relay->back.ended) || (relay->back.lost && relay->out.ended))
        relay->failed = true;
    if (is_over(relay))
        fiber_wake_all(&relay->finished);
    if (relay->failed && relay->out.held && !socket_is_aborted(relay->out.from))
        socket_abort(relay->out.from);
}

static void on_changed(struct raw_relay *relay, struct flow *from_it, uint32_t events)
{
    struct flow *to_it = opposite(relay, from_it);
    relay->failed |= socket_is_aborted(from_it->from);
    from_it->readable |= (events & (EPOLLIN | EPOLLERR | EPOLLHUP)) != 0;
    to_it->lost |= (events & EPOLLERR) != 0;
    if (to_it->blocked && (events & (EPOLLOUT | EPOLLHUP))) {
        to_it->blocked = false;
        pump(relay, to_it);
    }
    pump(relay, from_it);
    settle(relay);
}

static void on_client(void *context, uint32_t events)
{
    struct raw_relay *relay = context;
    on_changed(relay, &relay->out, events);
}

static void on_server(void *context, uint32_t events)
{
    struct raw_relay *relay = context;
    on_changed(relay, &relay->back, events);
}

void raw_relay_start(struct raw_relay *relay, struct socket *client, struct socket *server)
{
    *relay = (struct raw_relay){
        .out = {.from = client, .to = server, .held = true},
        .back = {.from = server, .to = client},
    };
    fiber_queue_init(&relay->finished);
    watch_source(relay, &relay->out);
    watch_source(relay, &relay->back);
    settle(relay);
}

int raw_relay_stop(struct raw_relay *relay)
{
    bool is_sound = !relay->failed && relay->out.piped_bytes == 0 && relay->back.piped_bytes == 0;
    socket_watch(relay->out.from, NULL, NULL);
    socket_watch(relay->back.from, NULL, NULL);
    pipe_give_up(&relay->out);
    pipe_give_up(&relay->back);
    return is_sound ? 0 : -1;
}

int raw_relay_finish(struct raw_relay *relay)
{
    relay->out.held = false;
    pump(relay, &relay->out);
    settle(relay);
    while (!is_over(relay))
        fiber_wait(&relay->finished, FIBER_FOREVER);
    return raw_relay_stop(relay);
}
