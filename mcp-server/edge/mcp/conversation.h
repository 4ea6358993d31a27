/*
 * One connection to the daemon's "mcp" that outlives the daemon. If the daemon hangs up, the
 * conversation connects again and sends what is in its outbox, so a restart loses no call and
 * repeats none.
 *
 * One fiber receives, and only that one connects again. Any fiber may send meanwhile.
 */
#pragma once

#include "mcp-server/edge/request.h"
#include "mcp-server/rpc/outbox.h"

/* Start with a zeroed one. It must not move once it is open. */
struct conversation {
    struct buf owner; /* the token's */
    bool is_denied;   /* it ended because the token did */

    /* The rest is conversation.c's own. */
    struct door door;
    struct buf token;
    json_t *hello;
    struct request *watched;
    bool is_connected;
    bool has_ended;
    struct outbox outbox;
    struct claim held; /* of what the outbox holds */
    struct fiber_queue room;
};

/*
 * Connects with the request's token, under its `?tools=` and `?policy=`. On failure it has
 * answered, as request_open_door() does. It keeps nothing of `request`. It goes on from the
 * state of the session that `session_id` names, if the token's owner has such a one.
 */
int conversation_open(struct conversation *conversation, struct request *request,
                      struct span session_id);

/* No fiber may be sending or receiving. Calls go on in the daemon, unheard. Safe to repeat. */
void conversation_close(struct conversation *conversation);
#define OWNED_CONVERSATION CLEANUP(conversation_close) struct conversation

/*
 * Copies any bytes as one message; the daemon says whether they are JSON-RPC. `ticket` is NULL for
 * a new one. It waits only while this conversation already holds too much, for the receiver to make
 * room. ERR_LIMIT means that this message is refused: it is over JSON_MESSAGE_MAX, or its
 * owner's conversations, or all, hold too much. Any other error means that the conversation has
 * ended.
 */
int conversation_send(struct conversation *conversation, struct span text,
                      const struct request_id *ticket, struct err *err);

/*
 * Sends notifications/cancelled. It never waits, and no limit refuses it, so call it at most once
 * for each request.
 */
void conversation_cancel(struct conversation *conversation, json_t *id);

enum conversation_kind {
    CONVERSATION_REPLY,  /* once for each message. `text` is empty if it has no reply. */
    CONVERSATION_NOTICE, /* a JSON-RPC notification */
    CONVERSATION_STATE,  /* for its session. This conversation has noted it already. */
};

struct conversation_event {
    enum conversation_kind kind;
    struct span text;         /* it has no newline, and holds until the next receive */
    struct request_id ticket; /* of a reply */
};

/*
 * Returns 1 with an event, or 0 at the deadline, which connecting again may overrun. After -1 the
 * conversation has ended: it was aborted, the token has ended (`is_denied`), or the daemon is gone.
 */
int conversation_receive(struct conversation *conversation, int64_t deadline_ms,
                         struct conversation_event *out_event, struct err *err);

/* Answers a request whose conversation has failed: 401 if the token ended, or as request_fail(). */
void conversation_refuse(const struct conversation *conversation, struct request *request,
                         const struct err *err);

/* From any fiber or callback: ends it, and makes every wait on it fail. */
void conversation_abort(struct conversation *conversation);

/* request_abort_on_hangup(), for each connection in turn, until the conversation is closed. */
void conversation_abort_on_hangup(struct conversation *conversation, struct request *request);
