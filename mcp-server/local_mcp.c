/* MCP on the local socket: one message a line, each with an optional ticket in front. */
#include <ctype.h>

#include "mcp-server/local.h"
#include "mcp-server/session.h"
#include "runtime/base/text.h"
#include "runtime/json/lines.h"

#define TICKET_DIGITS (2 * sizeof(struct request_id))
/* Beyond either, we stop reading until the client has caught up. */
#define OPEN_BYTES_MAX (128 * MIB)
#define QUEUED_BYTES_MAX (8 * MIB)
/* Calls that are under way can still add to that. Here we hang up. */
#define UNREAD_BYTES_MAX (256 * MIB)

struct link {
    struct local_client *client;
    struct session *session;
    struct json_lines lines;
    bool failed;
    struct fiber_queue changed;
};

static void review(struct link *link)
{
    struct stream *stream = link->client->stream;
    stream_pause(stream, session_open_bytes(link->session) > OPEN_BYTES_MAX ||
                             stream_queued_bytes(stream) > QUEUED_BYTES_MAX);
    if (link->failed || link->client->has_ended || stream_is_broken(stream))
        fiber_wake_all(&link->changed);
}

static void send_line(struct link *link, const char *prefix, struct span text)
{
    OWNED_BUF line = {0};
    buf_append_string(&line, prefix);
    if (prefix[0] != '\0' && text.length > 0)
        buf_append_byte(&line, ' ');
    buf_append_span(&line, text);
    buf_append_byte(&line, '\n');
    link->failed |= line.failed || stream_queued_bytes(link->client->stream) > UNREAD_BYTES_MAX;
    if (line.length > 1 && !link->failed)
        stream_write(link->client->stream, buf_span(&line));
    review(link);
}

static void on_reply(void *link, const struct ticket *ticket, struct span json)
{
    char digits[TICKET_DIGITS + 1] = "";
    if (ticket->is_given)
        text_encode_hex(digits, span_of(&ticket->id, sizeof(ticket->id)));
    send_line(link, digits, json);
}

static void on_notify(void *link, struct span json)
{
    send_line(link, "", json);
}

static void on_save(void *link, const char *state)
{
    send_line(link, "=", span_of_string(state));
}

/* Takes the ticket off the line, if it has one. */
static struct ticket take_ticket(struct span *line)
{
    /* The space after the ticket of a blank message has been trimmed with it. */
    struct ticket ticket = {.is_given = line->length == TICKET_DIGITS ||
                                        span_starts_with(span_slice(*line, TICKET_DIGITS, 1), " ")};
    for (size_t i = 0; ticket.is_given && i < TICKET_DIGITS; i++) {
        int digit = tolower(line->data[i]);
        ticket.is_given = isxdigit(digit);
        ticket.id.bytes[i / 2] =
            (uint8_t)(ticket.id.bytes[i / 2] << 4 |
                      ((isdigit(digit) ? digit - '0' : digit - 'a' + 10) & 0xF));
    }
    if (ticket.is_given)
        *line = span_slice(*line, TICKET_DIGITS + 1, SIZE_MAX);
    return ticket;
}

static int receive_line(struct link *link, enum json_line kind)
{
    if (kind == JSON_LINE_TOO_LONG) {
        OWNED_JSON *id = json_scan_id(&link->lines.scan);
        return session_refuse_long(link->session, id, &(struct ticket){0});
    }
    struct span line = buf_span(&link->lines.line);
    struct ticket ticket = take_ticket(&line);
    return session_receive(link->session, line, &ticket);
}

static void on_data(void *context, struct span data)
{
    struct link *link = context;
    for (enum json_line kind;
         !link->failed && (kind = json_lines_feed(&link->lines, &data)) != JSON_LINE_NONE;)
        link->failed |= receive_line(link, kind) < 0;
    review(link);
}

static void on_end(void *context, bool broken UNUSED)
{
    struct link *link = context;
    link->client->has_ended = true;
    review(link);
}

static void on_drained(void *link)
{
    review(link);
}

int local_serve_mcp(struct local_client *client, struct err *err)
{
    static const struct session_transport transport = {on_reply, on_notify, on_save};
    static const struct stream_events events = {on_data, on_end, on_drained};

    const char *tools = json_get_string(client->hello, "tools") ?: "all";
    if (strcmp(tools, "all") != 0 && strcmp(tools, "core") != 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"tools\" must be \"all\" or \"core\".");

    struct link link = {.client = client, .lines.max_bytes = JSON_MESSAGE_MAX + TICKET_DIGITS + 1};
    fiber_queue_init(&link.changed);
    if (session_new(client->server, &client->caller, strcmp(tools, "core") == 0,
                    json_get_string(client->hello, "session"), &transport, &link, &link.session,
                    err) < 0)
        return -1;

    local_accept(client, NULL);
    stream_set_events(client->stream, &events, &link);
    on_data(&link, buf_span(&client->early));
    buf_free(&client->early);

    /* A client that has only finished sending still gets its replies. */
    while (!link.failed && !stream_is_broken(client->stream) &&
           (!client->has_ended || session_open_count(link.session) > 0))
        fiber_wait(&link.changed, FIBER_FOREVER);
    session_close(link.session);
    json_lines_free(&link.lines);
    return 0;
}
