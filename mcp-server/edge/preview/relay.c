/*
 * The request's own fiber sends the head, and carries the answer. If more is to come from the
 * client, a second fiber, the sender, carries that: an app may answer before it has read the body,
 * or while it does. Each holds one piece at a time, so a slow side holds the other back.
 */
#include "mcp-server/edge/preview/relay.h"

#include <sys/socket.h>

#include "mcp-server/edge/preview/refusals.h"
#include "mcp-server/edge/preview/rewrite.h"
#include "runtime/base/clock.h"

#define INTERIM_ANSWERS_MAX 64
/* After the answer, for the rest of what the client sends to move again. */
#define LINGER_MS 5000

/* One direction. */
struct leg {
    struct http_reader *from;
    struct channel *to;
    struct buf unsent;
    bool is_chunked;
};

struct relay {
    struct request *request;
    const struct crossing *crossing;
    struct visit visit;
    struct leg out;
    struct leg back;
    bool asks_upgrade;

    bool has_sender;
    bool sender_reads; /* it waits for the client, and not for the app */
    struct fiber_queue sender_done;
    bool is_request_sent;
    bool has_client_failed;
};

static void abort_app(struct relay *relay)
{
    socket_abort(relay->visit.upstream->channel.socket);
}

/* With a reset, so that no client takes a part of an answer for the whole. */
static void abort_both(struct relay *relay)
{
    relay->request->is_streaming = true;
    socket_abort(relay->request->channel->socket);
    abort_app(relay);
    relay->request->must_close = true;
}

/* Sends `piece` in one write with what is unsent, and with the body's end if that has come. */
static int send_piece(struct relay *relay, struct leg *leg, struct span piece)
{
    struct buf *unsent = &leg->unsent;
    if (piece.length > 0)
        visit_touch(&relay->visit);
    if (!leg->is_chunked && unsent->length == 0 && !unsent->failed)
        return channel_write(leg->to, piece);

    bool is_chunk = leg->is_chunked && piece.length > 0;
    if (is_chunk)
        http_put_chunk_size(unsent, piece.length);
    buf_append_span(unsent, piece);
    if (is_chunk)
        buf_append_string(unsent, "\r\n");
    if (leg->is_chunked && leg->from->stage == HTTP_STAGE_DONE) {
        buf_append_string(unsent, "0\r\n");
        fields_put_trailers(unsent, &leg->from->trailers, relay->crossing);
        buf_append_string(unsent, "\r\n");
    }
    int result = channel_write_buf(leg->to, unsent);
    buf_truncate(unsent, 0);
    return result;
}

static void put_upgrade(struct buf *out, const struct http_head *head)
{
    struct http_field field = {span_of_string("Upgrade"), span_of_string("")};
    http_find_field(head, "upgrade", &field.value);
    http_put_field(out, field);
}

static int put_request_head(struct relay *relay, struct err *err)
{
    const struct request *request = relay->request;
    const struct span token = relay->crossing->token;
    struct buf *out = &relay->out.unsent;
    buf_reserve(out, KIB - 1);
    buf_append_string(out, request->head->method);
    buf_append_byte(out, ' ');
    buf_append_span(out, request->path);
    rewrite_query(out, request->query);
    buf_printf(out, " HTTP/1.1\r\nHost: localhost:%u\r\n", relay->crossing->port);
    if (relay->asks_upgrade)
        put_upgrade(out, request->head);
    if (memmem(buf_string(out), out->length, token.data, token.length))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The token would reach the app. In a URL it belongs in the parameter "
                       "paddock_token, and nowhere else.");
    if (fields_put_request(out, request->head, relay->crossing) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "Connection names too many fields.");

    http_put_framing(out, &(struct http_head){
                              .minor_version = 1,
                              .is_chunked = request->head->is_chunked,
                              .has_length = request->head->has_length,
                              .length = request->head->length,
                              .wants_upgrade = relay->asks_upgrade,
                          });
    return out->failed ? err_no_memory(err) : 0;
}

static int read_request_piece(struct relay *relay, struct span *out_piece)
{
    relay->sender_reads = true;
    relay->has_client_failed = request_read_piece(relay->request, out_piece) < 0;
    relay->sender_reads = false;
    if (!relay->has_client_failed)
        return 0;
    abort_app(relay);
    return -1;
}

static int start_sender(struct relay *relay, fiber_main *function)
{
    struct err err;
    relay->has_sender = fiber_start(function, relay, NULL, &err) == 0;
    return relay->has_sender ? 0 : -1;
}

static void leave_sender(struct relay *relay)
{
    relay->has_sender = false;
    fiber_wake_all(&relay->sender_done);
}

static void await_sender(struct relay *relay)
{
    if (relay->has_sender && relay->request->must_close)
        channel_finish(relay->request->channel);
    while (relay->has_sender) {
        int64_t now_ms = clock_monotonic_ms();
        if (now_ms - relay->visit.moved_ms >= LINGER_MS) {
            abort_app(relay);
            if (relay->sender_reads)
                socket_abort(relay->request->channel->socket);
        }
        fiber_wait(&relay->sender_done, now_ms + LINGER_MS / 4);
    }
}

/* What the app won't take is still read: many clients look at no answer before they have sent. */
static void send_body(void *context)
{
    struct relay *relay = context;
    bool is_taken = true;
    for (struct span piece;
         request_has_more_body(relay->request) && read_request_piece(relay, &piece) == 0;)
        is_taken = is_taken && send_piece(relay, &relay->out, piece) == 0;
    relay->is_request_sent = is_taken && !relay->has_client_failed;
    leave_sender(relay);
}

/* Whatever fails here shows when the answer is read, and the app may have given one by then. */
static void send_request(struct relay *relay)
{
    struct request *request = relay->request;
    if (!request_has_more_body(request)) {
        /* The head stays, in case it has to be sent again. */
        relay->is_request_sent = channel_write_buf(relay->out.to, &relay->out.unsent) == 0;
        return;
    }

    /* "100 Continue" comes from this fiber, since no other may write to the client. */
    struct span piece = span_of("", 0);
    if ((upstream_has_input(request->reader) || request_lists(request, "expect", "100-continue")) &&
        read_request_piece(relay, &piece) < 0)
        return;
    bool is_taken = send_piece(relay, &relay->out, piece) == 0;
    if (!request_has_more_body(request))
        relay->is_request_sent = is_taken;
    else if (start_sender(relay, send_body) < 0)
        abort_app(relay);
}

static int put_answer_head(struct relay *relay)
{
    const struct http_head *head = &relay->back.from->head;
    struct buf *out = &relay->back.unsent;
    buf_reserve(out, 2 * KIB);
    buf_printf(out, "HTTP/1.1 %u ", head->status);
    buf_append_span(out, buf_span(&head->text));
    buf_append_string(out, "\r\n");
    return fields_put_answer(out, head, relay->crossing);
}

static int fault(struct relay *relay, const char *what)
{
    relay->back.from->fault = what;
    return -1;
}

/* Passes interim answers on, and leaves the head of the last one unsent. */
static int read_answer_head(struct relay *relay)
{
    const struct http_head *head = &relay->back.from->head;
    for (unsigned count = 0; count < INTERIM_ANSWERS_MAX; count++) {
        if (http_read_head(relay->back.from) <= 0)
            return -1;
        relay->visit.upstream->is_reused = false; /* the app has seen the request */
        visit_touch(&relay->visit);
        if (head->status < HTTP_STATUS_CONTINUE)
            return fault(relay, "Invalid status code");
        if (put_answer_head(relay) < 0)
            return fault(relay, "Connection names too many fields");
        if (head->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
            return relay->asks_upgrade ? 0 : fault(relay, "An upgrade that nobody asked for");
        if (head->status >= HTTP_STATUS_OK)
            return 0;

        buf_append_string(&relay->back.unsent, "\r\n");
        if (head->status != HTTP_STATUS_CONTINUE && relay->request->head->minor_version > 0 &&
            channel_write_buf(relay->back.to, &relay->back.unsent) < 0)
            return -1;
        buf_truncate(&relay->back.unsent, 0);
    }
    return fault(relay, "Too many interim answers");
}

static void carry_raw(struct relay *relay, struct leg *leg)
{
    for (struct span piece; http_read_raw(leg->from, &piece) == 0;) {
        if (piece.length == 0) {
            channel_finish(leg->to);
            return;
        }
        if (send_piece(relay, leg, piece) < 0)
            break;
    }
    /* What the app said before it went away is still to be passed on. */
    if (leg == &relay->back)
        abort_both(relay);
    else
        shutdown(socket_fd(leg->to->socket), SHUT_WR);
}

static void send_raw(void *context)
{
    struct relay *relay = context;
    relay->sender_reads = true;
    carry_raw(relay, &relay->out);
    leave_sender(relay);
}

static void tunnel(struct relay *relay)
{
    struct request *request = relay->request;
    struct buf *head = &relay->back.unsent;
    put_upgrade(head, &relay->back.from->head);
    buf_append_span(head, buf_span(&request->reply_fields));
    buf_append_string(head, "Connection: Upgrade\r\n\r\n");
    request->status = HTTP_STATUS_SWITCHING_PROTOCOLS;
    request->must_close = true;
    request->channel->read_stall_ms = 0;
    relay->visit.stage = VISIT_STREAMING;
    buf_free(&relay->out.unsent);
    if (send_piece(relay, &relay->back, span_of("", 0)) < 0 || start_sender(relay, send_raw) < 0)
        abort_both(relay);
    else
        carry_raw(relay, &relay->back);
}

static bool has_body(const struct request *request, const struct http_head *answer)
{
    return !request_is(request, "HEAD") && answer->status != HTTP_STATUS_NO_CONTENT &&
           answer->status != HTTP_STATUS_NOT_MODIFIED && !(answer->has_length && !answer->length);
}

/* After a failure, `request->status` says whether any of it was sent. */
static int carry_answer(struct relay *relay)
{
    struct request *request = relay->request;
    struct leg *back = &relay->back;
    const struct http_head *head = &back->from->head;
    bool is_bodiless = !has_body(request, head);
    struct span piece = span_of("", 0);
    if (!is_bodiless && upstream_has_input(back->from) && http_read_body(back->from, &piece) < 0)
        return -1;

    bool lacks_length = !is_bodiless && !head->has_length;
    back->is_chunked = lacks_length && request->head->minor_version > 0;
    request->must_close |= request->head->wants_close || request_has_more_body(request) ||
                           (lacks_length && !back->is_chunked);
    buf_append_span(&back->unsent, buf_span(&request->reply_fields));
    http_put_framing(&back->unsent,
                     &(struct http_head){
                         .minor_version = request->head->minor_version,
                         .is_chunked = back->is_chunked,
                         .has_length = head->has_length && head->status != HTTP_STATUS_NO_CONTENT,
                         .length = head->length,
                         .wants_close = request->must_close,
                     });
    request->status = head->status;
    relay->visit.stage = VISIT_STREAMING;

    while (send_piece(relay, back, piece) == 0) {
        if (is_bodiless || back->from->stage == HTTP_STAGE_DONE)
            return 0;
        if (http_read_body(back->from, &piece) < 0)
            break;
    }
    return -1;
}

static void report_failure(struct relay *relay)
{
    struct request *request = relay->request;
    if (request->status != 0) {
        abort_both(relay);
        return;
    }
    abort_app(relay);
    request->must_close |= request_has_more_body(request);
    if (relay->has_client_failed)
        refuse_body(request);
    else if (relay->visit.has_stalled)
        refuse_stalled_app(request, relay->crossing->port);
    else
        refuse_broken_app(request, relay->crossing->port, relay->back.from->fault);
}

/* On failure it has answered. */
static int attach(struct relay *relay, struct upstream *pooled)
{
    struct visit *visit = &relay->visit;
    OWNED_JSON *ports = NULL;
    struct err err;
    visit->upstream = pooled;
    if (!pooled && lease_dial(visit->lease, &visit->upstream, &ports, &err) < 0) {
        refuse_undialled(relay->request, relay->crossing->port, ports, &err);
        return -1;
    }
    relay->out.to = &visit->upstream->channel;
    relay->back.from = &visit->upstream->reader;
    return 0;
}

static void exchange(struct relay *relay)
{
    struct request *request = relay->request;
    struct visit *visit = &relay->visit;
    bool may_repeat = !request_has_more_body(request) &&
                      (request_is(request, "GET") || request_is(request, "HEAD") ||
                       request_is(request, "OPTIONS"));
    if (attach(relay, upstream_take(lease_pool(visit->lease), !may_repeat)) < 0)
        return;
    send_request(relay);
    int result = read_answer_head(relay);
    /* The app closed an idle connection just as it was reused. */
    if (result < 0 && may_repeat && visit->upstream->is_reused &&
        !socket_is_aborted(visit->upstream->channel.socket)) {
        upstream_close(&visit->upstream);
        if (attach(relay, NULL) < 0)
            return;
        send_request(relay);
        result = read_answer_head(relay);
    }

    bool is_reusable = false;
    const struct http_head *answer = &relay->back.from->head;
    if (result == 0 && answer->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
        tunnel(relay);
    else if (result < 0 || carry_answer(relay) < 0)
        report_failure(relay);
    else
        is_reusable = answer->has_length || answer->is_chunked || !has_body(request, answer);
    await_sender(relay);
    if (is_reusable && relay->is_request_sent)
        upstream_give_back(&visit->upstream);
}

/* In HTTP/2, the client's further requests would reach the app with their token. */
static bool asks_upgrade(const struct request *request)
{
    return request->head->wants_upgrade && request->head->minor_version > 0 &&
           !request_has_more_body(request) && !request_lists(request, "upgrade", "h2c");
}

void relay_serve(struct request *request, struct lease *lease, const struct crossing *crossing)
{
    struct relay relay = {
        .request = request,
        .crossing = crossing,
        .visit = {.request = request, .lease = lease},
        .out = {.from = request->reader, .is_chunked = request->head->is_chunked},
        .back = {.to = request->channel},
        .asks_upgrade = asks_upgrade(request),
    };
    fiber_queue_init(&relay.sender_done);

    struct err err;
    if (put_request_head(&relay, &err) < 0) {
        request_fail(request, &err);
    } else if (visit_begin(&relay.visit, &err) < 0) {
        request->must_close = true;
        request_refuse(request, HTTP_STATUS_SERVICE_UNAVAILABLE, &err);
    } else {
        exchange(&relay);
        upstream_close(&relay.visit.upstream);
        visit_end(&relay.visit);
    }
    buf_free(&relay.out.unsent);
    buf_free(&relay.back.unsent);
}
