#include "mcp-server/front/exchange.h"

#include <inttypes.h>

#include "mcp-server/front/protocol.h"
#include "mcp-server/front/sessions.h"
#include "mcp-server/rpc/refusal.h"
#include "runtime/base/text.h"

static void aside_main(void *context)
{
    struct exchange *exchange = context;
    while (exchange->aside.length > 0) {
        OWNED_BUF text = exchange->aside;
        exchange->aside = (struct buf){0};
        if (text.failed || line_write(exchange->line, buf_span(&text)) < 0)
            line_abort(exchange->line);
    }
    exchange->is_sending_aside = false;
    fiber_wake_all(&exchange->aside_sent);
}

/* Takes `value`. */
static void send_aside(struct exchange *exchange, const char *prefix, json_t *value)
{
    OWNED_JSON *owned = value;
    struct err ignored;
    if (!exchange->line || !owned)
        return;
    buf_append_string(&exchange->aside, prefix);
    json_append(&exchange->aside, owned);
    buf_append_byte(&exchange->aside, '\n');
    if (!exchange->is_sending_aside && fiber_start(aside_main, exchange, NULL, &ignored) < 0)
        line_abort(exchange->line);
    else
        exchange->is_sending_aside = true;
}

static void send_cancellation(struct exchange *exchange)
{
    send_aside(exchange, "",
               json_pack("{s:s, s:s, s:{s:O}}", "jsonrpc", "2.0", "method",
                         "notifications/cancelled", "params", "requestId", exchange->id));
}

void audience_cancel(struct audience *audience, const json_t *id)
{
    list_for_each(struct exchange, exchange, &audience->exchanges, link) {
        if (!exchange->is_cancelled && json_equal(exchange->id, id)) {
            exchange->is_cancelled = true;
            send_cancellation(exchange);
        }
    }
}

/* Takes `answer`. */
static void answer_ask(struct exchange *exchange, json_t *answer)
{
    json_object_set_new(answer, "ask", TAKE(exchange->open_ask));
    send_aside(exchange, "! ", answer);
}

static void decline_ask(struct exchange *exchange)
{
    struct err err;
    err_record(&err, ERR_UNAVAILABLE, "The client that has the workspace is gone.");
    answer_ask(exchange, local_error(&err));
}

/* Each runner's session counts its asks by itself, so the client sees them under a new name. */
static json_t *name_ask(const struct exchange *exchange)
{
    return json_sprintf("%" PRIu64 ".%s", exchange->serial,
                        json_string_value(exchange->open_ask) ?: "");
}

void audience_answer_ask(struct audience *audience, struct span json)
{
    OWNED_JSON *answer = NULL;
    struct err ignored;
    if (json_parse(json, &answer, &ignored) < 0)
        return;
    list_for_each(struct exchange, exchange, &audience->exchanges, link) {
        OWNED_JSON *name = exchange->open_ask ? name_ask(exchange) : NULL;
        if (json_equal(name, json_object_get(answer, "ask")))
            answer_ask(exchange, TAKE(answer));
    }
}

void audience_end_asks(struct audience *audience)
{
    audience->answers_asks = false;
    list_for_each(struct exchange, exchange, &audience->exchanges, link)
        if (exchange->open_ask)
            decline_ask(exchange);
}

static void tell(const struct audience *audience, const char *prefix, struct span text)
{
    if (audience->lines)
        mcp_lines_send(audience->lines, prefix, text);
}

static void pass_ask_on(struct exchange *exchange, struct span json)
{
    OWNED_JSON *ask = NULL;
    OWNED_BUF text = {0};
    struct err ignored;
    if (json_parse(json, &ask, &ignored) < 0)
        return;
    json_decref(exchange->open_ask);
    exchange->open_ask = json_incref(json_object_get(ask, "ask"));
    json_object_set_new(ask, "ask", name_ask(exchange));
    json_append(&text, ask);
    if (exchange->audience->answers_asks && !text.failed)
        tell(exchange->audience, "?", buf_span(&text));
    else
        decline_ask(exchange);
}

static int hear_until_reply(struct exchange *exchange, struct line *line)
{
    struct audience *audience = exchange->audience;
    for (struct span text; line_read(line, &text) == 0;) {
        struct span rest = span_slice(text, strlen("= "), SIZE_MAX);
        struct err ignored;
        if (span_starts_with(text, "{")) {
            tell(audience, "", text);
        } else if (span_starts_with(text, "= ")) {
            audience->client->has_created = true;
            tell(audience, "=", rest);
        } else if (span_starts_with(text, "? ")) {
            pass_ask_on(exchange, rest);
        } else if (span_starts_with(text, FRONT_NOTE_MARK " ")) {
            json_decref(TAKE(exchange->note));
            json_parse(rest, &exchange->note, &ignored);
        } else if (ticket_take(&text).is_given) {
            buf_append_span(&exchange->reply, text);
            return exchange->reply.failed ? -1 : 0;
        }
    }
    return -1;
}

static int send_request(const struct exchange *exchange, struct line *line, const json_t *terms)
{
    char ticket[2 * sizeof(exchange->ticket) + 1];
    text_encode_hex(ticket, span_of(&exchange->ticket, sizeof(exchange->ticket)));
    OWNED_BUF text = {0};
    buf_append_string(&text, FRONT_NOTE_MARK " ");
    json_append(&text, terms);
    buf_printf(&text, "\n%s ", ticket);
    buf_append_span(&text, exchange->text);
    buf_append_byte(&text, '\n');
    return text.failed ? -1 : line_write(line, buf_span(&text));
}

static enum attempt attempt(struct errand *errand, struct runner *runner, json_t *terms,
                            json_t **out_note, struct err *err)
{
    struct exchange *exchange = CONTAINER_OF(errand, struct exchange, errand);
    buf_free(&exchange->reply);
    json_decref(TAKE(exchange->note));
    OWNED_LINE *line = NULL;
    if (sessions_borrow(errand->client, runner, &line, err) < 0)
        return err->code == ERR_UNAVAILABLE ? ATTEMPT_UNSENT : ATTEMPT_REFUSED;

    /* A cancelled one is sent all the same: it may be the repeat of one that is running. */
    exchange->line = line;
    if (exchange->is_cancelled)
        send_cancellation(exchange);
    int result = send_request(exchange, line, terms) ?: hear_until_reply(exchange, line);
    if (result < 0)
        line_abort(line);
    while (exchange->is_sending_aside)
        fiber_wait(&exchange->aside_sent, FIBER_FOREVER);
    exchange->line = NULL;
    buf_free(&exchange->aside);
    json_decref(TAKE(exchange->open_ask));
    if (result < 0) {
        runner_explain_absence(runner, err);
        return ATTEMPT_LOST;
    }
    sessions_give_back(errand->client, &line);
    *out_note = json_incref(exchange->note);
    return ATTEMPT_ANSWERED;
}

void exchange_open(struct exchange *exchange)
{
    exchange->errand.client = exchange->audience->client;
    exchange->errand.is_repeatable = true;
    exchange->errand.attempt = attempt;
    exchange->serial = ++exchange->audience->last_serial;
    fiber_queue_init(&exchange->aside_sent);
    list_append(&exchange->audience->exchanges, &exchange->link);
}

int exchange_run(struct exchange *exchange, struct err *err)
{
    /* With our ticket it would be too long, and the runner's refusal of that has no ticket. */
    if (exchange->text.length > JSON_MESSAGE_MAX)
        return err_set(err, ERR_LIMIT, "The message is over %d MiB.",
                       (int)(JSON_MESSAGE_MAX / MIB));
    return errand_run(&exchange->errand, err);
}

void exchange_close(struct exchange *exchange)
{
    list_remove(&exchange->link);
    buf_free(&exchange->reply);
    json_decref(TAKE(exchange->note));
}
