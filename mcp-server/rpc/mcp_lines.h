/*
 * MCP as the local socket carries it: one message a line, each with an optional ticket in front.
 * This is the framing and its limits, which a daemon and a front have in common.
 */
#pragma once

#include "mcp-server/rpc/budget.h"
#include "mcp-server/rpc/rpc.h"
#include "runtime/json/lines.h"
#include "runtime/loop/stream.h"

#define MCP_LINES_NO_ROOM \
    "Your connections hold too many large messages and unread replies. Try again shortly."

/* All the state that a session has: see the line "= TEXT". */
#define MCP_LINES_HAS_CREATED "created"

/* Goes with a message, and comes back with its reply. A repeat of the message has the same id. */
struct ticket {
    bool is_given;
    struct request_id id;
};

/* Takes the ticket off the line, if it has one. */
struct ticket ticket_take(struct span *line);

/* Whoever answers the messages. These can't wait. */
struct mcp_lines_server {
    /* Returns whether the line is no message, but has been dealt with. */
    bool (*overhear)(void *context, struct span line);
    /* What is to receive the message, or to refuse one that was not kept. NULL without memory. */
    struct rpc_exchange *(*open)(void *context, const struct ticket *ticket, struct span message);
    /* The client sends no more. */
    void (*end)(void *context);
    /* The size of the messages that have no reply yet, and whether there are any. */
    size_t (*open_bytes)(const void *context);
    bool (*is_busy)(const void *context);
};

struct mcp_lines {
    struct stream *stream;
    const struct mcp_lines_server *server;
    void *context;
    struct claim claim; /* the partial line and the unread replies. The server has the rest. */
    bool is_remote;
    bool has_ended;

    /* The rest starts zeroed. */
    struct json_lines input;
    int64_t line_began_ms; /* 0 while no line is timed */
    bool lacks_room;       /* for the present line, which has been dropped */
    struct ticket dropped_ticket;
    bool failed;
    struct fiber_queue changed;
};

/*
 * On a fiber. It frees `early`, which is what has been read already, and sets the stream's events.
 * It returns when the client is gone, or has finished and has all its replies.
 */
void mcp_lines_serve(struct mcp_lines *lines, struct buf *early);

/* Only while that runs. `prefix` may be "". */
void mcp_lines_send(struct mcp_lines *lines, const char *prefix, struct span text);
/* Once for each message. `json` is empty if it has no reply. */
void mcp_lines_reply(struct mcp_lines *lines, const struct ticket *ticket, struct span json);
