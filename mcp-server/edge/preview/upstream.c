#include "mcp-server/edge/preview/upstream.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"

#define IDLE_MAX 64
#define IDLE_MAX_IN_ALL 256
/*
 * Less than servers allow (gunicorn: 2 s), so that none closes a connection just as it is reused.
 * A server with one thread also serves nobody else for this long.
 */
#define IDLE_MS 1500

static size_t idle_in_all;

static void leave_pool(struct upstream *upstream)
{
    if (list_is_empty(&upstream->link))
        return;
    list_remove(&upstream->link);
    upstream->pool->count--;
    idle_in_all--;
}

void upstream_close(struct upstream **upstream)
{
    OWNED struct upstream *closing = TAKE(*upstream);
    if (!closing)
        return;
    leave_pool(closing);
    http_reader_free(&closing->reader);
    socket_close(&closing->channel.socket);
}

void upstream_pool_init(struct upstream_pool *pool)
{
    *pool = (struct upstream_pool){0};
    list_init(&pool->idle);
}

void upstream_pool_flush(struct upstream_pool *pool)
{
    pool->epoch++;
    list_for_each(struct upstream, upstream, &pool->idle, link)
        upstream_close(&upstream);
}

void upstream_pool_expire(struct upstream_pool *pool)
{
    int64_t now_ms = clock_monotonic_ms();
    list_for_each(struct upstream, upstream, &pool->idle, link) {
        if (now_ms - upstream->idle_since_ms < IDLE_MS)
            break;
        upstream_close(&upstream);
    }
}

/* What an app says unasked must never pass for the answer to the next request. */
static void on_changed(void *context, uint32_t events)
{
    struct upstream *upstream = context;
    upstream->has_ended |= (events & (EPOLLRDHUP | EPOLLERR | EPOLLHUP)) != 0;
    if (!list_is_empty(&upstream->link) && (upstream->has_ended || (events & EPOLLIN)))
        upstream_close(&upstream);
}

struct upstream *upstream_new(struct upstream_pool *pool, struct socket *socket, unsigned epoch)
{
    struct upstream *upstream = malloc(sizeof(*upstream));
    if (!upstream) {
        socket_close(&socket);
        return NULL;
    }
    *upstream = (struct upstream){
        .channel.socket = socket,
        .reader = {.channel = &upstream->channel, .type = HTTP_RESPONSE},
        .pool = pool,
        .epoch = epoch,
    };
    list_init(&upstream->link);
    socket_skip_empty_reads(socket);
    if (socket_watch(socket, on_changed, upstream) < 0)
        upstream_close(&upstream);
    return upstream;
}

static bool is_silent(const struct upstream *upstream)
{
    uint8_t byte;
    return recv(socket_fd(upstream->channel.socket), &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 &&
           errno == EAGAIN;
}

struct upstream *upstream_take(struct upstream_pool *pool, bool must_check)
{
    if (must_check)
        upstream_pool_expire(pool);
    while (!list_is_empty(&pool->idle)) {
        struct upstream *upstream = CONTAINER_OF(pool->idle.previous, struct upstream, link);
        leave_pool(upstream);
        upstream->is_reused = true;
        if (!must_check || is_silent(upstream))
            return upstream;
        upstream_close(&upstream);
    }
    return NULL;
}

void upstream_give_back(struct upstream **upstream)
{
    struct upstream *given = TAKE(*upstream);
    struct upstream_pool *pool = given->pool;
    if (given->has_ended || given->reader.head.wants_close || upstream_has_input(&given->reader) ||
        given->epoch != pool->epoch || pool->count == IDLE_MAX || idle_in_all == IDLE_MAX_IN_ALL) {
        upstream_close(&given);
        return;
    }
    given->idle_since_ms = clock_monotonic_ms();
    list_append(&pool->idle, &given->link);
    pool->count++;
    idle_in_all++;
}
