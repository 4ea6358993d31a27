#include "mcp-server/rpc/mcp_lines.h"

#include <ctype.h>

#include "mcp-server/protocol.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"

/* Beyond either, we stop reading until the client has caught up. */
#define OPEN_BYTES_MAX (128 * MIB)
#define QUEUED_BYTES_MAX (8 * MIB)
/* Calls that are under way can still add to that. Once an owner holds this much, we hang up. */
#define OWNER_BYTES_MAX (256 * MIB)
/* Such a line never lacks room, so that what holds the room can be cancelled. */
#define SHORT_LINE_BYTES KIB

/* A line from the edge has this long while we are reading, and more for each byte that it brings.
 */
#define LINE_GRACE_MS 30000
#define LINE_SLOWEST_BYTES_PER_MS 32

static size_t count_held(struct mcp_lines *lines)
{
    size_t line_bytes = lines->input.complete ? 0 : lines->input.line.length;
    claim_set(&lines->claim, line_bytes + stream_queued_bytes(lines->stream));
    return line_bytes;
}

static void review(struct mcp_lines *lines)
{
    struct stream *stream = lines->stream;
    size_t line_bytes = count_held(lines);
    size_t queued_bytes = stream_queued_bytes(stream);
    bool is_paused = lines->server->open_bytes(lines->context) > OPEN_BYTES_MAX ||
                     queued_bytes > QUEUED_BYTES_MAX ||
                     (queued_bytes > BUDGET_ASSURED_BYTES &&
                      !claim_fits(&lines->claim, lines->claim.amount + 1));
    stream_pause(stream, is_paused);

    bool is_timed = lines->is_remote && line_bytes > 0 && !is_paused;
    bool begins = is_timed && lines->line_began_ms == 0;
    if (begins || !is_timed)
        lines->line_began_ms = begins ? clock_monotonic_ms() : 0;
    if (begins || lines->failed || lines->has_ended || stream_is_broken(stream))
        fiber_wake_all(&lines->changed);
}

void mcp_lines_send(struct mcp_lines *lines, const char *prefix, struct span text)
{
    OWNED_BUF line = {0};
    buf_append_string(&line, prefix);
    if (prefix[0] != '\0' && text.length > 0)
        buf_append_byte(&line, ' ');
    buf_append_span(&line, text);
    buf_append_byte(&line, '\n');
    lines->failed |=
        line.failed || (stream_queued_bytes(lines->stream) > BUDGET_ASSURED_BYTES &&
                        account_used(lines->claim.account, BUDGET_MESSAGES) > OWNER_BYTES_MAX);
    if (line.length > 1 && !lines->failed)
        stream_write(lines->stream, buf_span(&line));
    review(lines);
}

void mcp_lines_reply(struct mcp_lines *lines, const struct ticket *ticket, struct span json)
{
    char digits[TICKET_DIGITS + 1] = "";
    if (ticket->is_given)
        text_encode_hex(digits, span_of(&ticket->id, sizeof(ticket->id)));
    mcp_lines_send(lines, digits, json);
}

struct ticket ticket_take(struct span *line)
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

/* The line is refused, and not left waiting: partial lines could wait for each other for ever. */
static void drop_unless_it_fits(struct mcp_lines *lines)
{
    struct span line = buf_span(&lines->input.line);
    size_t held_bytes = line.length + stream_queued_bytes(lines->stream);
    if (line.length <= SHORT_LINE_BYTES ||
        held_bytes + lines->server->open_bytes(lines->context) <= BUDGET_ASSURED_BYTES ||
        claim_fits(&lines->claim, MAX(held_bytes, BUDGET_ASSURED_BYTES + 1)))
        return;
    lines->lacks_room = true;
    lines->dropped_ticket = ticket_take(&line);
    json_lines_drop(&lines->input, lines->input.line.length - line.length);
}

/* `id` may be NULL. */
static int refuse(struct mcp_lines *lines, json_t *id, const struct ticket *ticket,
                  enum rpc_code code, const char *why)
{
    struct rpc_exchange *exchange = lines->server->open(lines->context, ticket, span_of("", 0));
    if (!exchange)
        return -1;
    rpc_refuse(exchange, id, code, why);
    return 0;
}

static int refuse_line(struct mcp_lines *lines)
{
    OWNED_JSON *id = json_scan_id(&lines->input.scan);
    if (lines->lacks_room) {
        lines->lacks_room = false;
        return refuse(lines, id, &lines->dropped_ticket, RPC_INTERNAL_ERROR, MCP_LINES_NO_ROOM);
    }
    struct err err;
    err_record(&err, ERR_LIMIT,
               "The message is over %d MiB. Write a large file in pieces, with append.",
               (int)(JSON_MESSAGE_MAX / MIB));
    return refuse(lines, id, &(struct ticket){0}, RPC_INVALID_REQUEST, err.message);
}

static int receive_line(struct mcp_lines *lines)
{
    lines->line_began_ms = 0;
    if (lines->input.too_long)
        return refuse_line(lines);
    struct span line = buf_span(&lines->input.line);
    if (lines->server->overhear(lines->context, line))
        return 0;
    struct ticket ticket = ticket_take(&line);
    struct rpc_exchange *exchange = lines->server->open(lines->context, &ticket, line);
    if (!exchange)
        return -1;
    rpc_receive(exchange, line);
    return 0;
}

static void on_data(void *context, struct span data)
{
    struct mcp_lines *lines = context;
    while (!lines->failed) {
        enum json_line kind = json_lines_feed(&lines->input, &data);
        drop_unless_it_fits(lines);
        if (kind == JSON_LINE_NONE)
            break;
        count_held(lines);
        lines->failed |= receive_line(lines) < 0;
    }
    review(lines);
}

static void on_end(void *context, bool broken UNUSED)
{
    struct mcp_lines *lines = context;
    lines->has_ended = true;
    lines->server->end(lines->context);
    review(lines);
}

static void on_drained(void *lines)
{
    review(lines);
}

static int64_t line_deadline_ms(const struct mcp_lines *lines)
{
    int64_t earned_ms = (int64_t)lines->input.line.length / LINE_SLOWEST_BYTES_PER_MS;
    return lines->line_began_ms ? lines->line_began_ms + LINE_GRACE_MS + earned_ms : FIBER_FOREVER;
}

/* A client that has only finished sending still gets its replies. */
static void await_end(struct mcp_lines *lines)
{
    struct stream *stream = lines->stream;
    while (!lines->failed && !stream_is_broken(stream) &&
           (!lines->has_ended || lines->server->is_busy(lines->context) ||
            stream_queued_bytes(stream) > 0)) {
        if (clock_monotonic_ms() >= line_deadline_ms(lines)) {
            refuse(lines, NULL, &(struct ticket){0}, RPC_INVALID_REQUEST,
                   "The message took too long to arrive. Connect again.");
            lines->failed = true;
        } else {
            fiber_wait(&lines->changed, line_deadline_ms(lines));
        }
    }
    /* Else what is queued would stay for a while, and count for nobody. */
    if (lines->failed)
        stream_break(stream);
}

void mcp_lines_serve(struct mcp_lines *lines, struct buf *early)
{
    static const struct stream_events events = {on_data, on_end, on_drained};
    lines->input.max_bytes = JSON_MESSAGE_MAX + TICKET_DIGITS + 1;
    fiber_queue_init(&lines->changed);
    if (lines->has_ended)
        lines->server->end(lines->context);
    stream_set_events(lines->stream, &events, lines);
    on_data(lines, buf_span(early));
    buf_free(early);

    await_end(lines);
    claim_set(&lines->claim, 0);
    lines->server->end(lines->context);
    json_lines_free(&lines->input);
}
