/* The unix socket, whose protocol docs/local-socket.md describes. */
#pragma once

#include "mcp-server/caller.h"
#include "mcp-server/server.h"
#include "runtime/loop/stream.h"

int local_listen(struct server *server, int listen_fd, struct err *err);

/* A connection that has said what it wants. */
struct local_client {
    struct server *server;
    struct caller caller;
    struct stream *stream; /* paused */
    json_t *hello;
    struct buf early; /* what followed the hello */
    bool has_ended;   /* it sends no more */
};

/* Sends the answer to the hello. Takes `members`, which may be NULL. */
void local_accept(struct local_client *client, json_t *members);
/* {"error": {"code", "message"}} */
json_t *local_error(const struct err *err);

/*
 * Each runs on the connection's fiber, and returns once the connection has had its use. If it
 * fails, it must not have answered yet. It may set the stream's events for as long as it runs.
 */
int local_serve_mcp(struct local_client *client, struct err *err);
int local_serve_process(struct local_client *client, struct err *err);
