/* A connection to the daemon, from a local user or the edge. docs/local-socket.md has the protocol.
 */
#pragma once

#include "mcp-server/rpc/listener.h"
#include "mcp-server/rpc/mcp_lines.h"
#include "mcp-server/rpc/refusal.h"
#include "mcp-server/runner/relayed.h"
#include "mcp-server/server.h"
#include "runtime/loop/stream.h"

/* Its context is the server. */
listener_serve local_serve_connection;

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
/* What the edge is told of a caller that has a token or a link: see edge/protocol.h. */
json_t *local_greeting(const struct caller *caller);

/* Sets up a zeroed `call` with the sandbox that the hello names, or else the caller's own. */
int local_find_sandbox(struct local_client *client, struct call *call, struct err *err);

/*
 * Each runs on the connection's fiber, and returns once the connection has had its use. If it
 * fails, it must not have answered yet. It may set the stream's events for as long as it runs.
 */
typedef int local_service(struct local_client *client, struct err *err);
local_service local_serve_mcp, local_serve_process, local_serve_file, local_serve_tokens;
/* archive.c */
local_service local_serve_archive;
/* console.c */
local_service local_serve_console;
/* drain.c */
local_service local_serve_drain;
/* image.c, build.c, template.c */
local_service local_serve_image, local_serve_build, local_serve_template;
/* questions.c: a front's, which has no hello */
local_service local_serve_questions;
/* port.c */
local_service local_serve_port, local_serve_preview;
/* snapshot.c */
local_service local_serve_export, local_serve_import;
/* workspace.c */
local_service local_serve_workspace;
/* Appends the names of the project's sandboxes. Returns whether its default one is among them. */
bool local_list_project(const struct runtime *runtime, const struct caller *caller, const char *key,
                        json_t *names);
/* status.c */
local_service local_serve_status, local_serve_metrics, local_serve_reload, local_serve_shutdown;
