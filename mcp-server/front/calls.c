/* A client's MCP session: takes its messages apart, and says where each request is to go. */
#include "mcp-server/front/exchange.h"
#include "mcp-server/front/merges.h"
#include "mcp-server/front/sessions.h"
#include "mcp-server/rpc/mcp.h"
#include "mcp-server/rpc/refusal.h"

struct conversation {
    struct mcp_lines lines;
    struct audience audience;
    struct claim open_bytes;
    size_t open_count;
    size_t call_count;
    struct fiber_queue idle;
};

struct message {
    struct rpc_exchange rpc;
    struct conversation *conversation;
    struct ticket ticket;
    size_t size;
    struct span text; /* only while it is being taken apart */
};

struct call {
    struct rpc_request request;
    struct exchange exchange;
    struct buf text;
    struct claim seat;
};

static struct message *message_of(const struct rpc_request *request)
{
    return CONTAINER_OF(request->exchange, struct message, rpc);
}

static bool is_tool_call(const struct rpc_request *request)
{
    return strcmp(request->method, "tools/call") == 0;
}

static void fail(const struct rpc_request *request, const struct err *err)
{
    if (is_tool_call(request))
        mcp_answer_call(request, tool_error_result(err));
    else
        rpc_fail(request, RPC_INTERNAL_ERROR, NULL, "%s", err->message);
}

/* A new reference. Some models send them as a string, and the runners take that. */
static json_t *arguments_of(const struct rpc_request *request)
{
    json_t *given = json_object_get(request->params, "arguments");
    json_t *parsed = NULL;
    struct err ignored;
    if (json_is_string(given) && json_parse(json_span(given), &parsed, &ignored) == 0)
        return parsed;
    return json_incref(given);
}

/* A tool that isn't named here works in one sandbox. */
static void aim(struct call *call, const char *tool, const json_t *arguments)
{
    struct errand *errand = &call->exchange.errand;
    errand->aim = strcmp(tool, "trace_read") == 0 ? AIM_TRACE : AIM_SANDBOX;
    errand->name = errand_name_in(arguments, "sandbox");
    if (strcmp(tool, "sandbox_create") == 0) {
        errand_aim_at_creation(errand, arguments);
        errand->wish.key = mcp_meta(&call->request, META_REQUEST_KEY);
        errand->wish.ticket = &call->exchange.ticket;
    } else if (tool[0] == '\0' || strcmp(tool, "catalog_delete") == 0 ||
               (strcmp(tool, "image_build") == 0 && !json_has(arguments, "path"))) {
        errand->aim = AIM_ANY;
        errand->is_harmless = tool[0] == '\0';
        errand->name = errand_name_in(arguments, "name");
    }
}

static int run(struct call *call, struct err *err)
{
    const struct rpc_request *request = &call->request;
    const char *tool = is_tool_call(request) ? json_get_string(request->params, "name") ?: "" : "";
    OWNED_JSON *arguments = arguments_of(request);
    const struct merge *merge = merge_find(tool, arguments);
    if (merge && !pass_is_bound(call->exchange.errand.client->pass))
        return merge_run(merge, &call->exchange, err);
    aim(call, tool, arguments);
    return exchange_run(&call->exchange, err);
}

static void call_main(void *context)
{
    OWNED struct call *call = context;
    struct exchange *exchange = &call->exchange;
    struct err err;
    int result = run(call, &err);
    if (result == 0 && exchange->reply.length > 0)
        rpc_pass_on(&call->request, buf_span(&exchange->reply));
    else if (result < 0 && !exchange->is_cancelled)
        fail(&call->request, &err);

    exchange_close(exchange);
    buf_free(&call->text);
    claim_set(&call->seat, 0);
    message_of(&call->request)->conversation->call_count--;
    rpc_release(&call->request);
}

static int start_call(const struct rpc_request *request, struct err *err)
{
    struct message *message = message_of(request);
    struct conversation *conversation = message->conversation;
    if (conversation->call_count >= MCP_CALLS_MAX)
        return mcp_refuse_call(err);

    OWNED_BUF text = {0};
    if (message->rpc.is_batch)
        json_append(&text, json_array_get(message->rpc.message, request->index));
    else
        buf_append_span(&text, message->text);
    OWNED struct call *owned = malloc(sizeof(*owned));
    if (!owned || text.failed)
        return err_no_memory(err);
    struct claim seat;
    if (client_take_seat(conversation->audience.client, &seat, err) < 0 ||
        fiber_start(call_main, owned, NULL, err) < 0) {
        claim_set(&seat, 0);
        return -1;
    }

    struct call *call = TAKE(owned);
    *call = (struct call){
        .request = *request,
        .exchange = {.audience = &conversation->audience,
                     .id = request->id,
                     .ticket = message->ticket.is_given ? message->ticket.id : request_id_new(),
                     .text = buf_span(&text)},
        .text = text,
        .seat = seat,
    };
    text = (struct buf){0};
    call->exchange.ticket.bytes[0] ^= (uint8_t)request->index;
    exchange_open(&call->exchange);
    rpc_hold(request);
    conversation->call_count++;
    return 0;
}

static void handle(struct rpc_request *request)
{
    struct err err;
    if (request->id && start_call(request, &err) < 0)
        fail(request, &err);
    else if (!request->id && strcmp(request->method, "notifications/cancelled") == 0)
        audience_cancel(&message_of(request)->conversation->audience,
                        json_object_get(request->params, "requestId"));
}

static void finish(struct rpc_exchange *rpc, struct span reply)
{
    OWNED struct message *message = CONTAINER_OF(rpc, struct message, rpc);
    struct conversation *conversation = message->conversation;
    conversation->open_count--;
    claim_set(&conversation->open_bytes, conversation->open_bytes.amount - message->size);
    if (conversation->audience.lines)
        mcp_lines_reply(&conversation->lines, &message->ticket, reply);
    fiber_wake_all(&conversation->idle);
}

static struct rpc_exchange *open_message(void *context, const struct ticket *ticket,
                                         struct span text)
{
    struct conversation *conversation = context;
    struct message *message = malloc(sizeof(*message));
    if (!message)
        return NULL;
    *message = (struct message){
        {.handle = handle, .finish = finish}, conversation, *ticket, text.length, text};
    conversation->open_count++;
    claim_set(&conversation->open_bytes, conversation->open_bytes.amount + text.length);
    return &message->rpc;
}

static bool overhear(void *context, struct span line)
{
    struct audience *audience = &((struct conversation *)context)->audience;
    if (!json_has(audience->client->hello, "workspace") || !span_starts_with(line, "! "))
        return false;
    audience_answer_ask(audience, span_slice(line, strlen("! "), SIZE_MAX));
    return true;
}

static void end(void *conversation)
{
    audience_end_asks(&((struct conversation *)conversation)->audience);
}

static size_t open_bytes(const void *conversation)
{
    return ((const struct conversation *)conversation)->open_bytes.amount;
}

static bool is_busy(const void *conversation)
{
    return ((const struct conversation *)conversation)->open_count > 0;
}

static enum attempt try_hello(struct errand *errand, struct runner *runner, json_t *terms UNUSED,
                              json_t **out_note UNUSED, struct err *err)
{
    struct line *line;
    if (sessions_borrow(errand->client, runner, &line, err) < 0)
        return err->code == ERR_UNAVAILABLE ? ATTEMPT_UNSENT : ATTEMPT_REFUSED;
    sessions_give_back(errand->client, &line);
    return ATTEMPT_ANSWERED;
}

int client_serve_mcp(struct client *client, struct err *err)
{
    static const struct mcp_lines_server server = {overhear, open_message, end, open_bytes,
                                                   is_busy};
    client->has_created = json_member_is(client->hello, "session", MCP_LINES_HAS_CREATED);
    json_object_del(client->hello, "session");

    /* Only a runner can tell what is wrong with more than the bare hello. */
    struct errand check = {.client = client, .aim = AIM_ANY, .attempt = try_hello};
    if (json_object_size(client->hello) > 2 && errand_run(&check, err) < 0)
        return -1;

    struct claim claim = {.account = client->account, .budget = BUDGET_MESSAGES};
    struct conversation conversation = {
        .lines = {.stream = client->stream,
                  .server = &server,
                  .context = &conversation,
                  .claim = claim,
                  .is_remote = true,
                  .has_ended = client->has_ended},
        .audience = {.client = client, .lines = &conversation.lines, .answers_asks = true},
        .open_bytes = claim,
    };
    list_init(&conversation.audience.exchanges);
    fiber_queue_init(&conversation.idle);
    hello_send(client->stream, json_pack("{s:b}", "ok", true));
    mcp_lines_serve(&conversation.lines, &client->early);

    /* Losing the client cancels nothing. */
    conversation.audience.lines = NULL;
    hello_take_back(&client->reader);
    while (conversation.open_count > 0)
        fiber_wait(&conversation.idle, FIBER_FOREVER);
    sessions_close_idle(client->pass, client, INT64_MAX);
    return 0;
}
