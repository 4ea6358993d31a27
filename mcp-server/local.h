/* A connection to the daemon, from a local user or the edge. docs/local-socket.md has the protocol.
 */
#pragma once

#include "mcp-server/caller.h"
#include "mcp-server/server.h"
#include "runtime/loop/stream.h"

/*
 * Serves it on a fiber of its own. Takes `fd`. `proof` is the packet that came through the door
 * with it, or NULL for a local user. `count` is raised for as long as the connection lasts.
 */
int local_adopt(struct server *server, int fd, json_t *proof, size_t *count, struct err *err);

#define LOCAL_NO_ROOM \
    "Your connections hold too many large messages and unread replies. Try again shortly."

/* Hangs up on those whose tokens have ended. */
void local_review(void);

/* A connection that has said what it wants. */
struct local_client {
    struct server *server;
    struct caller caller;
    struct stream *stream; /* paused */
    json_t *hello;
    struct buf early; /* what followed the hello */
    bool has_ended;   /* it sends no more */
    bool is_farewell; /* it only waits for its answer, which it gets even if its token ends */
};

/* Sends the answer to the hello. Takes `members`, which may be NULL. */
void local_accept(struct local_client *client, json_t *members);
/* Sends a line. Takes `object`. */
void local_send(struct local_client *client, json_t *object);
/* {"error": {"code", "message"}} */
json_t *local_error(const struct err *err);

/* Sets up a zeroed `call` with the sandbox that the hello names, or else the caller's own. */
int local_find_sandbox(struct local_client *client, struct call *call, struct err *err);

/*
 * Each runs on the connection's fiber, and returns once the connection has had its use. If it
 * fails, it must not have answered yet. It may set the stream's events for as long as it runs.
 */
typedef int local_service(struct local_client *client, struct err *err);
local_service local_serve_mcp, local_serve_process, local_serve_file, local_serve_tokens;
/* local_archive.c */
local_service local_serve_archive;
/* local_console.c */
local_service local_serve_console;
/* local_drain.c */
local_service local_serve_drain;
/* local_image.c, local_build.c, local_template.c */
local_service local_serve_image, local_serve_build, local_serve_template;
/* local_port.c */
local_service local_serve_port, local_serve_preview;
/* local_snapshot.c */
local_service local_serve_export, local_serve_import;
/* local_workspace.c */
local_service local_serve_workspace;
/* local_status.c */
local_service local_serve_status, local_serve_metrics, local_serve_reload, local_serve_shutdown;
