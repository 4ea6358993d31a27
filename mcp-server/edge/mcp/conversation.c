/*
 * No fiber ever waits to write: what the socket doesn't take goes out from the loop's callback. So
 * a daemon that has stopped reading until its replies are read can't deadlock with the receiver.
 */
#include "mcp-server/edge/mcp/conversation.h"

#include <errno.h>
#include <sys/epoll.h>

#include "mcp-server/edge/mcp/sessions.h"
#include "mcp-server/edge/sign_in.h"
#include "runtime/json/lines.h"

/* Beyond this a sender waits. The largest message leaves room for small ones. */
#define HELD_BYTES_MAX (JSON_MESSAGE_MAX + MIB)

static void transmit(struct conversation *conversation)
{
    if (conversation->is_connected)
        outbox_transmit(&conversation->outbox, socket_fd(conversation->door.socket));
}

static void on_socket_changed(void *conversation, uint32_t events)
{
    if (events & EPOLLOUT)
        transmit(conversation);
}

static int take_connection(struct conversation *conversation, struct err *err)
{
    if (socket_watch(conversation->door.socket, on_socket_changed, conversation) < 0)
        return err_from_errno(err, "watch the connection to the daemon");
    if (conversation->watched)
        request_abort_on_hangup(conversation->watched, conversation->door.socket);
    conversation->is_connected = true;
    transmit(conversation);
    return 0;
}

static void drop_connection(struct conversation *conversation)
{
    if (conversation->watched)
        request_abort_on_hangup(conversation->watched, NULL);
    conversation->is_connected = false;
    door_close(&conversation->door);
}

static void note_state(struct conversation *conversation, struct span state)
{
    json_object_set_new(conversation->hello, "session", json_from_bytes(state));
}

static int copy_parameter(json_t *hello, const struct request *request, const char *name)
{
    OWNED_BUF value = {0};
    if (!request_parameter(request, name, &value))
        return 0;
    return value.failed ? -1 : json_object_set_new(hello, name, json_from_bytes(buf_span(&value)));
}

static int begin(struct conversation *conversation, const struct request *request,
                 struct span session_id, struct err *err)
{
    conversation->held = (struct claim){.account = request->account, .budget = BUDGET_UNANSWERED};
    request_token(request, &conversation->token);
    buf_append_span(&conversation->owner, json_get_span(conversation->door.greeting, "owner"));
    if (conversation->token.failed || conversation->owner.failed)
        return err_no_memory(err);

    struct span state = sessions_state(session_id, buf_span(&conversation->owner));
    if (state.length > 0)
        note_state(conversation, state);
    if (door_ask(&conversation->door, conversation->hello, err) < 0)
        return -1;
    return take_connection(conversation, err);
}

int conversation_open(struct conversation *conversation, struct request *request,
                      struct span session_id)
{
    struct err err;
    outbox_init(&conversation->outbox);
    fiber_queue_init(&conversation->room);
    conversation->hello = json_pack("{s:s}", "open", "mcp");
    if (!conversation->hello || copy_parameter(conversation->hello, request, "tools") < 0 ||
        copy_parameter(conversation->hello, request, "policy") < 0) {
        (void)err_no_memory(&err);
        request_fail(request, &err);
        return -1;
    }
    if (request_open_door(request, NULL, &conversation->door) < 0)
        return -1;
    int result = begin(conversation, request, session_id, &err);
    if (result < 0)
        request_fail(request, &err);
    return result;
}

void conversation_close(struct conversation *conversation)
{
    if (!conversation->hello)
        return;
    drop_connection(conversation);
    outbox_free(&conversation->outbox);
    claim_set(&conversation->held, 0);
    if (conversation->token.data)
        explicit_bzero(conversation->token.data, conversation->token.length);
    buf_free(&conversation->token);
    buf_free(&conversation->owner);
    json_decref(conversation->hello);
    *conversation = (struct conversation){0};
}

static int fail_as_ended(struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE, "The connection has ended.");
}

static int enqueue(struct conversation *conversation, struct span text,
                   const struct request_id *ticket, struct err *err)
{
    if (outbox_add(&conversation->outbox, text, ticket, err) < 0)
        return -1;
    claim_set(&conversation->held, conversation->outbox.held_bytes);
    transmit(conversation);
    return 0;
}

int conversation_send(struct conversation *conversation, struct span text,
                      const struct request_id *ticket, struct err *err)
{
    if (text.length > JSON_MESSAGE_MAX)
        return err_set(err, ERR_LIMIT,
                       "The message is over %d MiB. Write a large file in pieces, with append.",
                       (int)(JSON_MESSAGE_MAX / MIB));
    while (!conversation->has_ended && conversation->held.amount + text.length > HELD_BYTES_MAX)
        fiber_wait(&conversation->room, FIBER_FOREVER);
    if (conversation->has_ended)
        return fail_as_ended(err);

    if (!claim_fits(&conversation->held, conversation->held.amount + outbox_size_of(text)))
        return err_set_retry(err, ERR_LIMIT, 1,
                             "The server holds too many large messages. Try again shortly.");
    return enqueue(conversation, text, ticket, err);
}

void conversation_cancel(struct conversation *conversation, json_t *id)
{
    OWNED_JSON *notice = json_pack("{s:s, s:s, s:{s:O}}", "jsonrpc", "2.0", "method",
                                   "notifications/cancelled", "params", "requestId", id);
    OWNED_BUF text = {0};
    struct err ignored;
    json_append(&text, notice);
    if (!text.failed && !conversation->has_ended)
        enqueue(conversation, buf_span(&text), NULL, &ignored);
}

static bool is_unwanted(const struct conversation *conversation)
{
    return conversation->has_ended ||
           (conversation->watched && request_has_hung_up(conversation->watched));
}

static int connect_again(struct conversation *conversation, struct err *err)
{
    outbox_rewind(&conversation->outbox);
    list_for_each(struct outbox_message, message, &conversation->outbox.unsent, link)
        if (message->losses == OUTBOX_LOSSES_MAX)
            return err_set(err, ERR_UNAVAILABLE,
                           "Paddock's daemon went away again and again during this call, which may "
                           "have taken effect. The operator can run: paddock doctor");

    struct door *door = &conversation->door;
    for (unsigned tries = 1;; tries++) {
        drop_connection(conversation);
        int result =
            door_open(door, DOOR_TOKEN, buf_span(&conversation->token), conversation->hello, err);
        if (is_unwanted(conversation))
            return fail_as_ended(err);
        if (result == 0)
            return take_connection(conversation, err);

        conversation->is_denied = err->code == ERR_DENIED && !door->greeting;
        bool was_cut_off = door->greeting && !door->answer;
        if (!was_cut_off || tries == OUTBOX_LOSSES_MAX)
            return -1;
    }
}

/* Returns whether the line is an event. */
static bool take_line(struct conversation *conversation, struct span line,
                      struct conversation_event *out_event)
{
    *out_event = (struct conversation_event){0};
    switch (outbox_take_line(&conversation->outbox, line, &out_event->text, &out_event->ticket)) {
    case OUTBOX_REPLY:
        out_event->kind = CONVERSATION_REPLY;
        claim_set(&conversation->held, conversation->outbox.held_bytes);
        fiber_wake_all(&conversation->room);
        return true;
    case OUTBOX_NOTICE:
        out_event->kind = CONVERSATION_NOTICE;
        return true;
    case OUTBOX_STATE:
        out_event->kind = CONVERSATION_STATE;
        note_state(conversation, out_event->text);
        return true;
    default:
        return false;
    }
}

static int receive(struct conversation *conversation, int64_t deadline_ms,
                   struct conversation_event *out_event, struct err *err)
{
    while (!conversation->has_ended) {
        struct span line;
        int result = door_read_line(&conversation->door, deadline_ms, &line);
        if (result > 0) {
            if (take_line(conversation, line, out_event))
                return 1;
        } else if (result < 0 && errno == ETIMEDOUT) {
            return 0;
        } else if (result < 0 && errno != ECONNABORTED) {
            return err_from_errno(err, "read the daemon's reply");
        } else if (socket_is_aborted(conversation->door.socket)) {
            break;
        } else if (connect_again(conversation, err) < 0) {
            return -1;
        }
    }
    return fail_as_ended(err);
}

int conversation_receive(struct conversation *conversation, int64_t deadline_ms,
                         struct conversation_event *out_event, struct err *err)
{
    int result = receive(conversation, deadline_ms, out_event, err);
    if (result < 0)
        conversation_abort(conversation);
    return result;
}

void conversation_refuse(const struct conversation *conversation, struct request *request,
                         const struct err *err)
{
    if (conversation->is_denied)
        sign_in_challenge(request, true);
    request_refuse(request, conversation->is_denied ? 401 : request_status_for(err->code), err);
}

void conversation_abort(struct conversation *conversation)
{
    conversation->has_ended = true;
    conversation->is_connected = false;
    if (conversation->door.socket)
        socket_abort(conversation->door.socket);
    fiber_wake_all(&conversation->room);
}

void conversation_abort_on_hangup(struct conversation *conversation, struct request *request)
{
    conversation->watched = request;
    if (conversation->is_connected)
        request_abort_on_hangup(request, conversation->door.socket);
}
