/*
 * One client's conversation in MCP, whatever carries it. It speaks 2026-07-28, where each request
 * names its version, and the four revisions that begin with `initialize`.
 */
#pragma once

#include "mcp-server/caller.h"
#include "mcp-server/rpc.h"
#include "mcp-server/server.h"

struct session;

/* Goes with a message, and comes back with its reply. A repeat of the message has the same id. */
struct ticket {
    bool is_given;
    struct request_id id;
};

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

/* The transport is gone. Calls that are under way run to their end, unheard. Accepts NULL. */
void session_close(struct session *session);

/* These two fail only for lack of memory, and the transport should then hang up. */
int session_receive(struct session *session, struct span message, const struct ticket *ticket);
/* Answers a message that was not kept. `id` may be NULL. */
int session_refuse(struct session *session, json_t *id, const struct ticket *ticket,
                   enum rpc_code code, const char *why);

/* The messages that have no reply yet, and their size. */
size_t session_open_count(const struct session *session);
size_t session_open_bytes(const struct session *session);
