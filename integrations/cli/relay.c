#include "integrations/cli/relay.h"

#include <errno.h>
#include <unistd.h>

#include "runtime/json/scan.h"

#define READ_BYTES (64 * KIB)

void relay_init(struct relay *relay, const struct daemon *daemon, json_t *hello)
{
    *relay = (struct relay){.daemon = daemon, .hello = json_incref(hello), .connection.fd = -1};
    outbox_init(&relay->outbox);
}

void relay_free(struct relay *relay)
{
    outbox_free(&relay->outbox);
    connection_close(&relay->connection);
    json_decref(TAKE(relay->hello));
    buf_free(&relay->incoming);
    buf_free(&relay->asks);
    buf_free(&relay->output);
}

int relay_connect(struct relay *relay, struct err *err)
{
    /* Only the calls that meet the start of an outage wait for its end. */
    unsigned flags = relay->was_connected ? DAEMON_RECONNECT : 0;
    int result = daemon_open(relay->daemon, relay->hello, flags, &relay->connection, err);
    relay->was_connected = result == 0;
    return result;
}

int relay_send(struct relay *relay, struct span message, struct err *err)
{
    return outbox_add(&relay->outbox, message, NULL, err);
}

bool relay_take_ask(struct relay *relay, struct buf *out)
{
    const uint8_t *newline = memchr(buf_string(&relay->asks), '\n', relay->asks.length);
    if (!newline)
        return false;
    size_t length = (size_t)(newline + 1 - relay->asks.data);
    buf_append(out, relay->asks.data, length);
    buf_consume(&relay->asks, length);
    return true;
}

int relay_answer(struct relay *relay, struct span answer, struct err *err)
{
    return outbox_add_answer(&relay->outbox, answer, err);
}

bool relay_is_idle(const struct relay *relay)
{
    return relay->outbox.held_bytes == 0;
}

static void output_line(struct relay *relay, struct span line)
{
    buf_append_span(&relay->output, line);
    buf_append_byte(&relay->output, '\n');
}

static void output_value(struct relay *relay, const json_t *value)
{
    if (!value) {
        relay->output.failed = true;
        return;
    }
    json_append(&relay->output, value);
    buf_append_byte(&relay->output, '\n');
}

static json_t *error_reply(json_t *id, int code, const char *message)
{
    return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", json_from_bytes(span_of_string(message)));
}

void relay_reply_error(struct relay *relay, json_t *id, int code, const char *message)
{
    OWNED_JSON *reply = error_reply(id, code, message);
    output_value(relay, reply);
}

/* Revision 2025-03-26 allows several requests in one array. */
static void fail_batch(struct relay *relay, struct span text, const char *why)
{
    struct err ignored;
    OWNED_JSON *batch = NULL;
    OWNED_JSON *replies = json_array();
    if (json_parse(text, &batch, &ignored) < 0)
        return;

    for (size_t i = 0; i < json_array_size(batch); i++) {
        json_t *id = json_object_get(json_array_get(batch, i), "id");
        if (id)
            json_array_append_new(replies, error_reply(id, JSONRPC_INTERNAL_ERROR, why));
    }
    if (json_array_size(replies) > 0)
        output_value(relay, replies);
}

static void fail(struct relay *relay, struct outbox_message *message, const char *why)
{
    struct json_scan scan = {0};
    json_scan_feed(&scan, outbox_text_of(message));
    OWNED_JSON *id = json_scan_id(&scan);
    if (id)
        relay_reply_error(relay, id, JSONRPC_INTERNAL_ERROR, why);
    else
        fail_batch(relay, outbox_text_of(message), why);
    outbox_forget(&relay->outbox, message);
}

static void lose_connection(struct relay *relay)
{
    connection_close(&relay->connection);
    buf_truncate(&relay->incoming, 0);
    buf_truncate(&relay->asks, 0);
    relay->loss_count++;
    outbox_rewind(&relay->outbox);
    list_for_each(struct outbox_message, message, &relay->outbox.unsent, link)
        if (message->losses == OUTBOX_LOSSES_MAX)
            fail(relay, message,
                 relay->daemon->url
                     ? "The connection to Paddock was lost again and again during this call, which "
                       "may have taken effect."
                     : "Paddock's daemon went away again and again during this call, which may "
                       "have taken effect. The user can run: paddock doctor");
}

static void take_line(struct relay *relay, struct span line)
{
    struct span text;
    struct request_id ticket;
    enum outbox_news news = outbox_take_line(&relay->outbox, line, &text, &ticket);
    if (news == OUTBOX_NOTICE || (news == OUTBOX_REPLY && text.length > 0)) {
        output_line(relay, text);
    } else if (news == OUTBOX_STATE) {
        json_object_set_new(relay->hello, "session", json_from_bytes(text));
    } else if (news == OUTBOX_ASK && json_has(relay->hello, "workspace")) {
        buf_append_span(&relay->asks, text);
        buf_append_byte(&relay->asks, '\n');
    }
}

static void receive(struct relay *relay)
{
    struct buf *incoming = &relay->incoming;
    uint8_t *room = buf_reserve(incoming, READ_BYTES);
    if (!room)
        return;
    ssize_t length = read(relay->connection.fd, room, READ_BYTES);
    if (length <= 0) {
        if (length == 0 || (errno != EAGAIN && errno != EINTR))
            lose_connection(relay);
        return;
    }
    buf_commit(incoming, (size_t)length);

    const uint8_t *line = incoming->data;
    const uint8_t *end = room + length;
    for (const uint8_t *newline = memchr(room, '\n', (size_t)length); newline;
         newline = memchr(line, '\n', (size_t)(end - line))) {
        take_line(relay, span_of(line, (size_t)(newline - line)));
        line = newline + 1;
    }
    buf_consume(incoming, (size_t)(line - incoming->data));
}

/* A bridge lives as long as its editor, so it gives back what a large reply took. */
static void shrink(struct buf *buf)
{
    if (buf->length == 0 && buf->capacity > MIB && !buf->failed)
        buf_free(buf);
}

struct pollfd relay_poll(const struct relay *relay)
{
    short events = list_is_empty(&relay->outbox.unsent) ? POLLIN : POLLIN | POLLOUT;
    return (struct pollfd){.fd = relay->connection.fd, .events = events};
}

static void fail_all(struct relay *relay, const struct err *why)
{
    struct err after_loss;
    err_record(&after_loss, why->code,
               "The connection was lost during this call, which may have taken effect. %s",
               why->message);
    list_for_each(struct outbox_message, message, &relay->outbox.unsent, link)
        fail(relay, message, message->losses > 0 ? after_loss.message : why->message);
}

int relay_step(struct relay *relay, short revents, struct err *err)
{
    if (revents & ~POLLOUT)
        receive(relay);

    struct err why;
    if (relay->connection.fd < 0 && !relay_is_idle(relay) && relay_connect(relay, &why) < 0)
        fail_all(relay, &why);

    outbox_transmit(&relay->outbox, relay->connection.fd);
    shrink(&relay->incoming);
    shrink(&relay->output);
    if (relay->incoming.failed || relay->output.failed || relay->asks.failed)
        return err_no_memory(err);
    return 0;
}
