/*
 * Carries JSON-RPC messages to the daemon and back, across its restarts. Every request gets a
 * reply: if not the daemon's, then an error that says why not.
 *
 * The owner runs the loop: relay_poll(), poll(), relay_step().
 */
#pragma once

#include <poll.h>

#include "integrations/cli/daemon.h"
#include "mcp-server/rpc/outbox.h"

#define JSONRPC_INVALID_REQUEST (-32600)
#define JSONRPC_INTERNAL_ERROR (-32603)

struct relay {
    const struct daemon *daemon;
    json_t *hello;
    struct connection connection;
    bool was_connected; /* the last try succeeded */

    struct outbox outbox;
    struct buf incoming; /* the start of a line */
    struct buf asks;     /* of this connection, one a line */
    unsigned loss_count; /* of connections */

    struct buf output; /* whole messages for the owner to consume, one a line */
};

/* `daemon` must outlive the relay. It takes a reference to `hello`, and changes it. */
void relay_init(struct relay *relay, const struct daemon *daemon, json_t *hello);
void relay_free(struct relay *relay);

/* Connects now, rather than when there is first something to send. */
int relay_connect(struct relay *relay, struct err *err);

/* Queues one message, which has no newline. */
int relay_send(struct relay *relay, struct span message, struct err *err);
/* Adds an error reply of our own to the output. `id` may be NULL. */
void relay_reply_error(struct relay *relay, json_t *id, int code, const char *message);

/* Appends the daemon's oldest ask and a newline, if there is one: see docs/local-socket.md. */
bool relay_take_ask(struct relay *relay, struct buf *out);
/* Queues an answer, which has no newline. It is dropped if the connection is lost. */
int relay_answer(struct relay *relay, struct span answer, struct err *err);

/* Whether no message waits for the daemon. */
bool relay_is_idle(const struct relay *relay);

struct pollfd relay_poll(const struct relay *relay);
/* Reads and writes what it can. It blocks, for a bounded time, only while it reconnects. */
int relay_step(struct relay *relay, short revents, struct err *err);
