/*
 * /mcp over Streamable HTTP. Each POST has a conversation of its own with the daemon, so whatever
 * comes on that belongs in its answer, and the daemon checks the token each time.
 */
#include "mcp-server/edge/mcp/body.h"
#include "mcp-server/edge/mcp/conversation.h"
#include "mcp-server/edge/mcp/envelope.h"
#include "mcp-server/edge/mcp/sessions.h"
#include "mcp-server/edge/routes.h"
#include "mcp-server/rpc/revisions.h"
#include "runtime/base/clock.h"
#include "runtime/json/lines.h"

#define SESSION_FIELD "Mcp-Session-Id"

/* After this long a silence, an answer becomes a stream, and a stream gets a comment. */
#define QUIET_MS 5000
/* A hang-up can't just abort the conversation, which may have to carry the cancellation. */
#define HANGUP_CHECK_MS 200
/* Each cancellation is held against all of these, while the rest of the edge waits. */
#define SESSION_REQUESTS_MAX 1024

struct post {
    struct list link; /* in its session */
    struct request *request;
    struct conversation *conversation;
    struct http_session *session; /* or NULL */
    struct envelope envelope;
    struct request_id ticket;

    bool takes_json;
    bool takes_events;
    bool is_streaming;
    bool is_unheard; /* the client has gone */
    int64_t spoke_ms;
};

static void post_free(struct post *post)
{
    list_remove(&post->link);
    sessions_release(&post->session);
    envelope_free(&post->envelope);
}

/* Events only for a client that names them: curl accepts anything, and its user expects JSON. */
static int check_accept(struct post *post)
{
    struct request *request = post->request;
    struct span unused;
    post->takes_events = request_lists(request, "Accept", "text/event-stream");
    post->takes_json = http_find_field(request->head, "Accept", &unused) == 0 ||
                       request_lists(request, "Accept", "application/json") ||
                       request_lists(request, "Accept", "application/*") ||
                       request_lists(request, "Accept", "*/*");
    if (post->takes_json || post->takes_events)
        return 0;
    envelope_refuse(&post->envelope, request, 406, RPC_INVALID_REQUEST,
                    "Send \"Accept: application/json, text/event-stream\".");
    return -1;
}

/* Its `data` is NULL if there is none. 2026-07-28 has no sessions, and ignores the field. */
static struct span session_id_of(const struct request *request)
{
    if (revision_find(request_field(request, ENVELOPE_VERSION_FIELD)) == REVISION_STATELESS)
        return span_of(NULL, 0);
    return request_field(request, SESSION_FIELD);
}

static int join_session(struct post *post, struct span id)
{
    struct err err;
    if (session_id_is_of(id, buf_span(&post->conversation->owner)) &&
        sessions_hold(id, &post->session, &err) < 0) {
        request_fail(post->request, &err);
        return -1;
    }
    if (!post->session || post->session->has_ended) {
        envelope_refuse(&post->envelope, post->request, 404, RPC_INVALID_REQUEST,
                        "No such session. Send initialize again, without " SESSION_FIELD ".");
        return -1;
    }
    list_append(&post->session->posts, &post->link);
    return 0;
}

/* What only notifies always passes, so that a full session can be cancelled. */
static int check_session_room(struct post *post)
{
    size_t count = 0;
    list_for_each(struct post, other, &post->session->posts, link)
        count += json_array_size(other->envelope.open_ids);
    if (count <= SESSION_REQUESTS_MAX)
        return 0;

    struct err err;
    err_record_retry(&err, ERR_LIMIT, 1, "A session may have %d requests under way. Let some end.",
                     SESSION_REQUESTS_MAX);
    request_fail(post->request, &err);
    return -1;
}

/* From any fiber, so it must not wait: `post` could end meanwhile. */
static void cancel(struct post *post, const json_t *id)
{
    size_t index;
    json_t *open_id;
    json_array_foreach(post->envelope.open_ids, index, open_id) {
        if (json_equal(open_id, id)) {
            conversation_cancel(post->conversation, open_id);
            json_array_remove(post->envelope.open_ids, index);
            return;
        }
    }
}

static void pass_on_cancellations(struct post *post)
{
    size_t index;
    const json_t *message;
    json_array_foreach(post->envelope.messages, index, message) {
        if (!json_member_is(message, "method", "notifications/cancelled"))
            continue;
        json_t *id = json_object_get(json_object_get(message, "params"), "requestId");
        list_for_each(struct post, other, &post->session->posts, link)
            if (other != post)
                cancel(other, id);
    }
}

static void begin_stream(struct post *post)
{
    if (post->is_streaming)
        return;
    post->is_streaming = true;
    buf_append_string(&post->request->reply_fields, "X-Accel-Buffering: no\r\n");
    if (request_begin(post->request, 200, "text/event-stream", REQUEST_LENGTH_UNKNOWN) < 0)
        post->is_unheard = true;
}

/* A message as an event, or with an empty one a comment. */
static void stream(struct post *post, struct span message)
{
    post->spoke_ms = clock_monotonic_ms();
    if (!post->takes_events || post->is_unheard)
        return;
    OWNED_BUF event = {0};
    buf_append_string(&event, message.length > 0 ? "event: message\ndata: " : ": keep-alive");
    buf_append_span(&event, message);
    buf_append_string(&event, "\n\n");
    begin_stream(post);
    if (event.failed || post->is_unheard || request_write(post->request, buf_span(&event)) < 0)
        post->is_unheard = true;
}

static void end_stream(struct post *post, struct span last_message)
{
    begin_stream(post);
    if (last_message.length > 0)
        stream(post, last_message);
    if (!post->is_unheard)
        request_end(post->request);
}

static void answer(struct post *post, struct span reply)
{
    struct request *request = post->request;
    unsigned status = reply.length > 0 ? envelope_status(&post->envelope, reply) : 202;
    if (status == 200 && post->envelope.is_initialize)
        buf_printf(&request->reply_fields, SESSION_FIELD ": %s\r\n",
                   session_id_new(buf_span(&post->conversation->owner)).text);

    /* A request that was cancelled has no reply, and only a stream can end without one. */
    bool is_cancelled = status == 202 && post->envelope.has_requests;
    if (post->is_streaming || (status == 200 && !post->takes_json) ||
        (is_cancelled && post->takes_events))
        end_stream(post, reply);
    else
        request_reply(request, status, reply.length > 0 ? "application/json" : NULL, reply);
}

static void fail(struct post *post, const struct err *err)
{
    if (!post->is_streaming) {
        conversation_refuse(post->conversation, post->request, err);
        return;
    }
    OWNED_BUF reply = {0};
    envelope_put_error(&post->envelope, RPC_INTERNAL_ERROR, err->message, NULL, &reply);
    end_stream(post, reply.failed ? span_of_string("") : buf_span(&reply));
}

/* Returns whether it is still worth waiting for the reply. */
static bool lose_client(struct post *post)
{
    if (!post->envelope.is_stateless)
        return post->session != NULL; /* which may yet cancel the call, and needs its state */
    if (post->envelope.has_request_key)
        return false;
    cancel(post, post->envelope.id);
    return true;
}

static void await_reply(struct post *post)
{
    post->spoke_ms = clock_monotonic_ms();
    for (;;) {
        struct err err;
        struct conversation_event event;
        int result = conversation_receive(post->conversation,
                                          clock_monotonic_ms() + HANGUP_CHECK_MS, &event, &err);
        if (result < 0) {
            fail(post, &err);
            return;
        }

        if (result == 0) {
            post->is_unheard |= request_has_hung_up(post->request);
            if (clock_monotonic_ms() - post->spoke_ms >= QUIET_MS)
                stream(post, span_of_string(""));
        } else if (event.kind == CONVERSATION_NOTICE) {
            stream(post, event.text);
        } else if (event.kind == CONVERSATION_STATE && post->session) {
            buf_truncate(&post->session->state, 0);
            buf_append_span(&post->session->state, event.text);
        } else if (event.kind == CONVERSATION_REPLY &&
                   request_id_equal(&event.ticket, &post->ticket)) {
            answer(post, event.text);
            return;
        }
        if (post->is_unheard && !lose_client(post)) {
            post->request->must_close = true;
            return;
        }
    }
}

/* The body is freed once the conversation has its copy. On failure it has answered. */
static int send_body(struct post *post)
{
    struct request *request = post->request;
    OWNED_BUF body = {0};
    if (body_read(request, post->conversation, JSON_MESSAGE_MAX, &body) < 0 ||
        envelope_read(&post->envelope, request, buf_span(&body)) < 0)
        return -1;

    struct span session_id = session_id_of(request);
    if (session_id.data && !post->envelope.is_initialize &&
        (join_session(post, session_id) < 0 || check_session_room(post) < 0))
        return -1;

    struct err err;
    post->ticket = request_id_new();
    if (conversation_send(post->conversation, buf_span(&body), &post->ticket, &err) < 0) {
        request_fail(request, &err);
        return -1;
    }
    if (post->session)
        pass_on_cancellations(post);
    return 0;
}

/* Its calls go on, as they do when any other connection ends. */
static void end_session(struct post *post)
{
    struct span id = request_field(post->request, SESSION_FIELD);
    if (!id.data) {
        envelope_refuse(&post->envelope, post->request, 400, RPC_INVALID_REQUEST,
                        "DELETE ends a session, and needs its " SESSION_FIELD ".");
    } else if (join_session(post, id) == 0) {
        post->session->has_ended = true;
        request_reply(post->request, 204, NULL, span_of_string(""));
    }
}

void streamable_serve(struct request *request)
{
    OWNED_CONVERSATION conversation = {0};
    if (conversation_open(&conversation, request, session_id_of(request)) < 0)
        return;

    CLEANUP(post_free) struct post post = {.request = request, .conversation = &conversation};
    list_init(&post.link);
    if (request_is(request, "DELETE"))
        end_session(&post);
    else if (!request_is(request, "POST"))
        request_refuse_method(request, "POST, DELETE"); /* Paddock never speaks first */
    else if (check_accept(&post) == 0 && send_body(&post) == 0)
        await_reply(&post);
}
