/* Connections to an app, and the pool in which they wait for the next request. */
#pragma once

#include "runtime/http/http.h"

struct upstream_pool {
    struct list idle; /* the oldest first */
    size_t count;
    unsigned epoch; /* only a connection that was dialled in this one is kept */
};

struct upstream {
    struct channel channel; /* its socket is this one's own */
    struct http_reader reader;
    bool is_reused;

    struct upstream_pool *pool;
    struct list link;
    unsigned epoch;
    bool has_ended;
    int64_t idle_since_ms;
};

void upstream_pool_init(struct upstream_pool *pool);
/* Closes all that are idle. Those in use, or being dialled, won't be kept either. */
void upstream_pool_flush(struct upstream_pool *pool);
/* Closes those that have been idle for too long. */
void upstream_pool_expire(struct upstream_pool *pool);

/* Takes `socket`, also on failure. `epoch` is the pool's from before the dial. */
struct upstream *upstream_new(struct upstream_pool *pool, struct socket *socket, unsigned epoch);
/*
 * An idle one, or NULL. The loop closes those that the app ends, but may not have seen that yet:
 * `must_check` asks the kernel, for a request that can't be sent twice.
 */
struct upstream *upstream_take(struct upstream_pool *pool, bool must_check);
/* After a whole request and its whole answer: pools it, or closes it. */
void upstream_give_back(struct upstream **upstream);
/* Accepts a NULL one. */
void upstream_close(struct upstream **upstream);

/* Whether bytes have been read beyond those that were parsed. */
static inline bool upstream_has_input(const struct http_reader *reader)
{
    return reader->parsed < reader->input.length;
}
