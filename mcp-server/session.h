/*
 * One client's conversation in MCP, whatever carries it. It speaks 2026-07-28, where each request
 * names its version, and the four revisions that begin with `initialize`.
 */
#pragma once

#include "mcp-server/access/caller.h"
#include "mcp-server/rpc/mcp_lines.h"
#include "mcp-server/server.h"

struct session;

/* These can't wait. */
struct session_transport {
    /* Called exactly once for each message received. `json` is empty if it has no reply. */
    void (*reply)(void *context, const struct ticket *ticket, struct span json);
    void (*notify)(void *context, struct span json);
    /* Optional: what a later session needs in order to go on from here. */
    void (*save)(void *context, const char *state);
};

/*
 * Takes over `caller`, whose account has the open messages, also after session_close(). `state` is
 * NULL, or what an earlier session saved.
 */
int session_new(struct server *server, struct caller *caller, bool core_only, const char *state,
                const struct session_transport *transport, void *context,
                struct session **out_session, struct err *err);

struct caller *session_caller(struct session *session);

/* The transport is gone. Calls that are under way run to their end, unheard. Accepts NULL. */
void session_close(struct session *session);

/* For rpc_receive() or rpc_refuse(). NULL without memory, and the transport should then hang up. */
struct rpc_exchange *session_open_message(struct session *session, const struct ticket *ticket,
                                          size_t size);

/* The messages that have no reply yet, and their size. */
size_t session_open_count(const struct session *session);
size_t session_open_bytes(const struct session *session);
