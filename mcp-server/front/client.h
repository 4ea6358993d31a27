/* A connection that has come through the front's door, and has said what it wants. */
#pragma once

#include "mcp-server/front/passes.h"
#include "mcp-server/rpc/hello.h"

struct client {
    struct hello_reader reader;
    struct pass_holder holder;
    struct pass *pass; /* the holder's */
    struct account *account;
    struct claim seat;     /* the connection's own */
    struct stream *stream; /* paused */
    json_t *hello;
    struct buf early;        /* what followed the hello */
    bool has_ended;          /* it sends no more */
    bool has_created;        /* a sandbox, in its MCP session */
    json_t *default_sandbox; /* its name, if a runner has told us */
};

/* One for each connection and each call, so that no owner takes all of a front. Set it to 0 after.
 */
int client_take_seat(const struct client *client, struct claim *out_seat, struct err *err);

/* As a local_service of the daemon's: if it fails, it has not answered yet. */
typedef int client_service(struct client *client, struct err *err);
client_service client_serve_mcp;    /* calls.c */
client_service client_serve_stream; /* streams.c */
/* reports.c */
client_service client_serve_status, client_serve_metrics, client_serve_tokens;
