#include "mcp-server/session.h"

#include "mcp-server/instructions.h"
#include "mcp-server/rpc/mcp.h"
#include "runtime/base/clock.h"

#define PROGRESS_INTERVAL_MS 2000

struct session {
    unsigned holders; /* the transport, and each open message */
    struct server *server;
    struct caller caller;
    bool core_only;
    const struct session_transport *transport; /* NULL once it is closed */
    void *context;

    size_t open_count;
    struct claim open_bytes;
    struct list calls;
    size_t call_count;
};

struct message {
    struct rpc_exchange exchange;
    struct session *session;
    struct ticket ticket;
    size_t size;
};

/* A tools/call that is under way. */
struct tool_call {
    struct list link;
    struct rpc_request request;
    const struct tool *tool;
    struct fiber *fiber;
    const struct call *running; /* or NULL */
    bool is_withdrawn;          /* cancelled by its own id, and not by way of a repeat */
    uv_timer_t progress_timer;
    int64_t started_ms;
};

static struct message *message_of(const struct rpc_request *request)
{
    return CONTAINER_OF(request->exchange, struct message, exchange);
}

static json_t *instructions(const struct rpc_request *request)
{
    return instructions_for(message_of(request)->session->caller.asker != NULL);
}

static void do_initialize(const struct rpc_request *request)
{
    int version = revision_find(json_span(json_object_get(request->params, "protocolVersion")));
    rpc_answer(request, json_pack("{s:s, s:{s:{}}, s:o, s:o}", "protocolVersion",
                                  revisions[MAX(version, 1)], "capabilities", "tools", "serverInfo",
                                  mcp_server_info(), "instructions", instructions(request)));
}

static void do_discover(const struct rpc_request *request)
{
    rpc_answer(request, mcp_complete(json_pack("{s:o, s:{s:{}}, s:o}", "supportedVersions",
                                               revisions_list(), "capabilities", "tools",
                                               "instructions", instructions(request)),
                                     true));
}

static void do_ping(const struct rpc_request *request)
{
    rpc_answer(request, json_object());
}

static void do_list(const struct rpc_request *request)
{
    const struct session *session = message_of(request)->session;
    json_t *result =
        json_pack("{s:O}", "tools", tools_listing(session->core_only, session->caller.is_limited));
    rpc_answer(request, mcp_is_stateless(request) ? mcp_complete(result, true) : result);
}

static json_t *describe_progress(const struct tool_call *call, json_int_t seconds)
{
    const struct call *running = call->running;
    const char *text = running ? running->progress : "";
    if (running && running->sandbox && text[0] == '\0')
        text = running->sandbox->progress;
    return text[0] != '\0' ? json_from_bytes(span_of_string(text))
                           : json_sprintf("%s has run for %lld s", tool_name(call->tool), seconds);
}

/* Some clients give up on a call that has been silent for too long. */
static void on_progress_due(uv_timer_t *timer)
{
    const struct tool_call *call = CONTAINER_OF(timer, struct tool_call, progress_timer);
    struct session *session = message_of(&call->request)->session;
    json_int_t seconds = (clock_monotonic_ms() - call->started_ms + 500) / 1000;
    // clang-format off
    OWNED_JSON *notice = json_pack("{s:s, s:s, s:{s:O, s:I, s:o}}",
        "jsonrpc", "2.0",
        "method", "notifications/progress",
        "params",
            "progressToken", mcp_meta(&call->request, "progressToken"),
            "progress", seconds,
            "message", describe_progress(call, seconds));
    // clang-format on
    OWNED_BUF text = {0};
    json_append(&text, notice);
    if (session->transport && !text.failed)
        session->transport->notify(session->context, buf_span(&text));
}

static int run_call(struct tool_call *tool_call, json_t **out_result, struct err *err)
{
    const struct rpc_request *request = &tool_call->request;
    const struct message *message = message_of(request);
    struct session *session = message->session;
    CLEANUP(call_free)
    struct call call = {
        .runtime = &session->server->runtime,
        .caller = &session->caller,
        .id = message->ticket.is_given ? message->ticket.id : request_id_new(),
        .is_peek = json_is_true(mcp_meta(request, META_PEEK)),
    };
    tool_call->running = &call;
    call.id.bytes[0] ^= (uint8_t)request->index;
    if (tool_check_arguments(tool_call->tool, json_object_get(request->params, "arguments"),
                             &call.arguments, err) < 0)
        return -1;

    const json_t *key = mcp_meta(request, META_REQUEST_KEY);
    if (!key || json_is_null(key) || !tool_changes(tool_call->tool))
        return tool_run(tool_call->tool, &call, out_result, err);
    if (json_string_length(key) == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       META_REQUEST_KEY " must be a string that isn't empty.");
    return request_keys_run(session->server->request_keys, json_span(key), tool_call->tool, &call,
                            out_result, err);
}

static void note_creation(struct session *session)
{
    if (!session->caller.has_created && session->transport && session->transport->save)
        session->transport->save(session->context, MCP_LINES_HAS_CREATED);
    session->caller.has_created = true;
}

static void tool_call_free(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct tool_call, progress_timer));
}

static void call_main(void *context)
{
    struct tool_call *call = context;
    struct session *session = message_of(&call->request)->session;
    const json_t *token = mcp_meta(&call->request, "progressToken");
    if ((json_is_string(token) || json_is_integer(token)) && !fiber_is_cancelled())
        uv_timer_start(&call->progress_timer, on_progress_due, PROGRESS_INTERVAL_MS,
                       PROGRESS_INTERVAL_MS);

    json_t *result = NULL;
    struct err err;
    int outcome = run_call(call, &result, &err);
    call->running = NULL;
    if (outcome < 0)
        result = tool_error_result(&err);
    else if (strcmp(tool_name(call->tool), "sandbox_create") == 0)
        note_creation(session);

    if (call->is_withdrawn)
        json_decref(result);
    else
        mcp_answer_call(&call->request, result);
    list_remove(&call->link);
    session->call_count--;
    rpc_release(&call->request);
    uv_close((uv_handle_t *)&call->progress_timer, tool_call_free);
}

static int start_call(const struct rpc_request *request, const struct tool *tool, struct err *err)
{
    struct session *session = message_of(request)->session;
    if (session->call_count >= MCP_CALLS_MAX)
        return mcp_refuse_call(err);

    OWNED struct tool_call *call = malloc(sizeof(*call));
    if (!call)
        return err_no_memory(err);
    *call =
        (struct tool_call){.request = *request, .tool = tool, .started_ms = clock_monotonic_ms()};
    if (fiber_start(call_main, call, &call->fiber, err) < 0)
        return -1;
    rpc_hold(request);
    uv_timer_init(uv_default_loop(), &call->progress_timer);
    list_append(&session->calls, &TAKE(call)->link);
    session->call_count++;
    return 0;
}

static void do_call(const struct rpc_request *request)
{
    struct err err;
    const char *name = json_get_string(request->params, "name");
    const struct tool *tool =
        name ? tool_find(name, message_of(request)->session->core_only, &err) : NULL;
    if (!tool)
        rpc_fail(request, RPC_INVALID_PARAMS, NULL, "%s",
                 name ? err.message : "\"name\" must be a tool's name.");
    else if (start_call(request, tool, &err) < 0)
        mcp_answer_call(request, tool_error_result(&err));
}

static void do_cancel(const struct rpc_request *request)
{
    const json_t *id = json_object_get(request->params, "requestId");
    list_for_each(struct tool_call, call, &message_of(request)->session->calls, link) {
        if (json_equal(call->request.id, id)) {
            uv_timer_stop(&call->progress_timer);
            call->is_withdrawn = true;
            fiber_cancel(call->fiber);
        }
    }
}

static const struct method {
    const char *name;
    bool is_stateless_too;
    void (*handle)(const struct rpc_request *request);
} methods[] = {
    {"tools/call", true, do_call},
    {"tools/list", true, do_list},
    {"server/discover", true, do_discover},
    {"initialize", false, do_initialize},
    {"ping", false, do_ping},
};

/* A request that names no version is served as in the revisions with a handshake, even before one.
 */
static bool check_version(const struct rpc_request *request)
{
    json_t *version = mcp_meta(request, META_VERSION);
    if (version && !json_is_string(version))
        rpc_fail(request, RPC_INVALID_PARAMS, NULL, META_VERSION " must be a string.");
    else if (version && revision_find(json_span(version)) < 0)
        rpc_fail(request, RPC_UNSUPPORTED_VERSION,
                 json_pack("{s:o, s:O}", "supported", revisions_list(), "requested", version),
                 "Unsupported protocol version.");
    else if (mcp_is_stateless(request) && !json_is_object(mcp_meta(request, META_CAPABILITIES)))
        rpc_fail(request, RPC_INVALID_PARAMS, NULL, "_meta lacks " META_CAPABILITIES ".");
    else
        return true;
    return false;
}

static void handle(struct rpc_request *request)
{
    if (!request->id) {
        if (strcmp(request->method, "notifications/cancelled") == 0)
            do_cancel(request);
        return;
    }
    if (!check_version(request))
        return;

    for (size_t i = 0; i < ARRAY_LENGTH(methods); i++) {
        if (strcmp(request->method, methods[i].name) == 0 &&
            (methods[i].is_stateless_too || !mcp_is_stateless(request))) {
            methods[i].handle(request);
            return;
        }
    }
    rpc_fail(request, RPC_METHOD_NOT_FOUND, NULL,
             "Unknown method \"%.100s\". Paddock serves only tools.", request->method);
}

static void session_release(struct session *session)
{
    if (--session->holders > 0)
        return;
    caller_free(&session->caller);
    free(session);
}

static void finish(struct rpc_exchange *exchange, struct span reply)
{
    OWNED struct message *message = CONTAINER_OF(exchange, struct message, exchange);
    struct session *session = message->session;
    session->open_count--;
    claim_set(&session->open_bytes, session->open_bytes.amount - message->size);
    if (session->transport)
        session->transport->reply(session->context, &message->ticket, reply);
    session_release(session);
}

struct rpc_exchange *session_open_message(struct session *session, const struct ticket *ticket,
                                          size_t size)
{
    struct message *message = malloc(sizeof(*message));
    if (!message)
        return NULL;
    *message = (struct message){{.handle = handle, .finish = finish}, session, *ticket, size};
    session->holders++;
    session->open_count++;
    claim_set(&session->open_bytes, session->open_bytes.amount + size);
    return &message->exchange;
}

int session_new(struct server *server, struct caller *caller, bool core_only, const char *state,
                const struct session_transport *transport, void *context,
                struct session **out_session, struct err *err)
{
    struct session *session = malloc(sizeof(*session));
    if (!session)
        return err_no_memory(err);
    *session = (struct session){.holders = 1,
                                .server = server,
                                .caller = *caller,
                                .core_only = core_only,
                                .transport = transport,
                                .context = context};
    *caller = (struct caller){0};
    session->open_bytes = caller_claim(&session->caller);
    list_init(&session->calls);
    session->caller.has_created = state && strcmp(state, MCP_LINES_HAS_CREATED) == 0;
    *out_session = session;
    return 0;
}

struct caller *session_caller(struct session *session)
{
    return &session->caller;
}

void session_close(struct session *session)
{
    if (!session)
        return;
    session->transport = NULL;
    session_release(session);
}

size_t session_open_count(const struct session *session)
{
    return session->open_count;
}

size_t session_open_bytes(const struct session *session)
{
    return session->open_bytes.amount;
}
