/*
 * No fiber ever waits to write: what the socket doesn't take goes out from the loop's callback. So
 * a daemon that has stopped reading until its replies are read can't deadlock with the receiver.
 */
#include "mcp-server/edge/mcp/conversation.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "mcp-server/edge/mcp/sessions.h"
#include "mcp-server/edge/sign_in.h"
#include "mcp-server/protocol.h"
#include "runtime/base/text.h"
#include "runtime/json/lines.h"

/* Beyond this a sender waits. The largest message leaves room for small ones. */
#define HELD_BYTES_MAX (JSON_MESSAGE_MAX + MIB)

/* A message that brings the daemon down must not do so for ever. */
#define LOSSES_MAX 5

struct message {
    struct list link;
    struct request_id ticket;
    unsigned losses;
    size_t length;
    char line[]; /* the ticket, a space, the message and a newline */
};

static void forget(struct conversation *conversation, struct message *message)
{
    claim_set(&conversation->held, conversation->held.amount - sizeof(*message) - message->length);
    list_remove(&message->link);
    free(message);
    fiber_wake_all(&conversation->room);
}

static void transmit(struct conversation *conversation)
{
    if (!conversation->is_connected)
        return;
    int fd = socket_fd(conversation->door.socket);
    for (struct message *message;
         (message = list_first(&conversation->unsent, struct message, link));) {
        ssize_t length = send(fd, message->line + conversation->written,
                              message->length - conversation->written, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (length < 0) {
            /* Replies may still wait to be read. The receiver meets the end after them. */
            if (errno != EAGAIN)
                shutdown(fd, SHUT_RDWR);
            return;
        }

        conversation->written += (size_t)length;
        if (conversation->written == message->length) {
            conversation->written = 0;
            list_remove(&message->link);
            list_append(&conversation->sent, &message->link);
        }
    }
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
    conversation->written = 0;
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
    list_init(&conversation->sent);
    list_init(&conversation->unsent);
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
    list_for_each(struct message, message, &conversation->sent, link)
        forget(conversation, message);
    list_for_each(struct message, message, &conversation->unsent, link)
        forget(conversation, message);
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

/*
 * A newline would end the daemon's line, and what follows could pass for a ticket. JSON takes a
 * carriage return alike: as white space between values, and as an error inside a string.
 */
static void replace_newlines(char *text, size_t length)
{
    for (char *end = text + length; (text = memchr(text, '\n', (size_t)(end - text)));)
        *text = '\r';
}

static size_t size_of(struct span text)
{
    return sizeof(struct message) + TICKET_DIGITS + text.length + 2;
}

static int enqueue(struct conversation *conversation, struct span text,
                   const struct request_id *ticket, struct err *err)
{
    size_t size = size_of(text);
    size_t length = size - sizeof(struct message);
    struct message *message = malloc(size);
    if (!message)
        return err_no_memory(err);

    *message = (struct message){.ticket = ticket ? *ticket : request_id_new(), .length = length};
    text_encode_hex(message->line, span_of(&message->ticket, sizeof(message->ticket)));
    message->line[TICKET_DIGITS] = ' ';
    if (text.length > 0)
        memcpy(message->line + TICKET_DIGITS + 1, text.data, text.length);
    replace_newlines(message->line + TICKET_DIGITS + 1, text.length);
    message->line[length - 1] = '\n';

    list_append(&conversation->unsent, &message->link);
    claim_set(&conversation->held, conversation->held.amount + size);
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

    if (!claim_fits(&conversation->held, conversation->held.amount + size_of(text)))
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

static void move_all(struct list *to, struct list *from)
{
    list_for_each(struct message, message, from, link) {
        list_remove(&message->link);
        list_append(to, &message->link);
    }
}

static bool is_unwanted(const struct conversation *conversation)
{
    return conversation->has_ended ||
           (conversation->watched && request_has_hung_up(conversation->watched));
}

static int connect_again(struct conversation *conversation, struct err *err)
{
    move_all(&conversation->sent, &conversation->unsent);
    move_all(&conversation->unsent, &conversation->sent);
    list_for_each(struct message, message, &conversation->unsent, link)
        if (++message->losses == LOSSES_MAX)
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
        if (!was_cut_off || tries == LOSSES_MAX)
            return -1;
    }
}

/* Returns whether the line is an event. */
static bool take_line(struct conversation *conversation, struct span line,
                      struct conversation_event *out_event)
{
    if (span_starts_with(line, "{") || span_starts_with(line, "[")) {
        *out_event = (struct conversation_event){.kind = CONVERSATION_NOTICE, .text = line};
        return true;
    }
    if (span_starts_with(line, "= ")) {
        *out_event = (struct conversation_event){.kind = CONVERSATION_STATE,
                                                 .text = span_slice(line, 2, SIZE_MAX)};
        note_state(conversation, out_event->text);
        return true;
    }

    list_for_each(struct message, message, &conversation->sent, link) {
        if (!span_equal(span_slice(line, 0, TICKET_DIGITS), span_of(message->line, TICKET_DIGITS)))
            continue;
        *out_event = (struct conversation_event){
            CONVERSATION_REPLY, span_slice(line, TICKET_DIGITS + 1, SIZE_MAX), message->ticket};
        forget(conversation, message);
        return true;
    }
    return false;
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
