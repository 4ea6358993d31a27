/*
 * The sessions of Streamable HTTP, which only the revisions with a handshake have.
 *
 * An id grants nothing, and says by itself whose it is. So any well-formed id is good for its
 * owner, also one from before a restart, and the table holds only the sessions that have something
 * to remember: calls under way, the daemon's state, or that they were ended.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"
#include "runtime/base/list.h"

#define SESSION_ID_LENGTH 48

struct session_id {
    char text[SESSION_ID_LENGTH + 1];
};

struct session_id session_id_new(struct span owner);
bool session_id_is_of(struct span id, struct span owner);

struct http_session {
    struct list posts; /* streamable.c's own */
    struct buf state;  /* for conversation_open() */
    bool has_ended;

    /* The rest is sessions.c's own. */
    struct list link;
    struct session_group *group;
    struct session_id id;
    unsigned holders;
};

/* For any text. The state is empty unless `owner` has one there. It holds until the fiber waits. */
struct span sessions_state(struct span id, struct span owner);

/* Only for an id that session_id_is_of() has passed. */
int sessions_hold(struct span id, struct http_session **out_session, struct err *err);
/* Accepts a NULL session. */
void sessions_release(struct http_session **held);
