#include "mcp-server/rpc/rpc.h"

#include <stdarg.h>
#include <stdio.h>

#include "runtime/json/scan.h"

void rpc_hold(const struct rpc_request *request)
{
    request->exchange->holders++;
}

void rpc_release(const struct rpc_request *request)
{
    static const char no_memory[] = "{\"jsonrpc\":\"2.0\",\"id\":null,\"error\":"
                                    "{\"code\":-32603,\"message\":\"Out of memory.\"}}";
    struct rpc_exchange *exchange = request->exchange;
    if (--exchange->holders > 0)
        return;

    OWNED_BUF reply = exchange->reply;
    if (exchange->is_batch && reply.length > 0)
        buf_append_byte(&reply, ']');
    json_decref(exchange->message);
    exchange->finish(exchange, reply.failed ? span_of_string(no_memory) : buf_span(&reply));
}

static struct buf *begin_reply(struct rpc_exchange *exchange)
{
    if (exchange->is_batch)
        buf_append_byte(&exchange->reply, exchange->reply.length == 0 ? '[' : ',');
    return &exchange->reply;
}

void rpc_pass_on(const struct rpc_request *request, struct span reply)
{
    buf_append_span(begin_reply(request->exchange), reply);
}

static void add_reply(const struct rpc_request *request, const char *key, json_t *value)
{
    OWNED_JSON *reply =
        json_pack("{s:s, s:O?, s:o}", "jsonrpc", "2.0", "id", request->id, key, value);
    json_append(begin_reply(request->exchange), reply);
}

void rpc_fail(const struct rpc_request *request, enum rpc_code code, json_t *data,
              const char *format, ...)
{
    char message[ERR_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    add_reply(request, "error",
              json_pack("{s:i, s:o, s:o*}", "code", code, "message",
                        json_from_bytes(span_of_string(message)), "data", data));
}

void rpc_answer(const struct rpc_request *request, json_t *result)
{
    if (result)
        add_reply(request, "result", result);
    else
        rpc_fail(request, RPC_INTERNAL_ERROR, NULL, "Out of memory.");
}

/* NULL if it is a well-formed request or notification. */
static const char *find_fault(const json_t *item)
{
    const json_t *id = json_object_get(item, "id");
    if (!json_is_object(item))
        return "A request must be a JSON object.";
    if (!json_member_is(item, "jsonrpc", "2.0"))
        return "\"jsonrpc\" must be \"2.0\".";
    if (id && !json_is_string(id) && !json_is_integer(id))
        return "\"id\" must be a string or a whole number.";
    if (!json_get_string(item, "method"))
        return "\"method\" must be a string.";
    return NULL;
}

static void receive_item(struct rpc_exchange *exchange, json_t *item, size_t index)
{
    /* We ask the client nothing, so its replies are strays. Answering them could start a loop. */
    if (!json_has(item, "method") && (json_has(item, "result") || json_has(item, "error")))
        return;

    json_t *id = json_object_get(item, "id");
    json_t *params = json_object_get(item, "params");
    struct rpc_request request = {
        .exchange = exchange,
        .index = index,
        .id = json_is_string(id) || json_is_integer(id) ? id : NULL,
        .method = json_get_string(item, "method"),
        .params = json_is_null(params) ? NULL : params,
    };

    const char *fault = find_fault(item);
    if (fault)
        rpc_fail(&request, RPC_INVALID_REQUEST, NULL, "%s", fault);
    else if (!request.params || json_is_object(request.params))
        exchange->handle(&request);
    else if (request.id)
        rpc_fail(&request, RPC_INVALID_PARAMS, NULL, "\"params\" must be an object.");
}

/* With the id, if one can be made out, so that the client doesn't wait for its timeout. */
static void refuse_unparsed(struct rpc_exchange *exchange, struct span message,
                            const struct err *err)
{
    struct json_scan scan = {0};
    json_scan_feed(&scan, message);
    OWNED_JSON *id = json_scan_id(&scan);
    struct rpc_request request = {.exchange = exchange, .id = id};
    if (err->code == ERR_LIMIT)
        rpc_fail(&request, RPC_INVALID_REQUEST, NULL, "The message is refused: %s.", err->message);
    else
        rpc_fail(&request, RPC_PARSE_ERROR, NULL, "The message is not valid JSON: %s",
                 err->message);
}

void rpc_receive(struct rpc_exchange *exchange, struct span message)
{
    struct rpc_request whole = {.exchange = exchange};
    struct err err;
    rpc_hold(&whole);

    if (json_parse(message, &exchange->message, &err) < 0) {
        refuse_unparsed(exchange, message, &err);
    } else if (!json_is_array(exchange->message)) {
        receive_item(exchange, exchange->message, 0);
    } else if (json_array_size(exchange->message) == 0 ||
               json_array_size(exchange->message) > RPC_BATCH_MAX) {
        rpc_fail(&whole, RPC_INVALID_REQUEST, NULL, RPC_BATCH_RULE);
    } else {
        exchange->is_batch = true;
        for (size_t i = 0; i < json_array_size(exchange->message); i++)
            receive_item(exchange, json_array_get(exchange->message, i), i);
    }
    rpc_release(&whole);
}

void rpc_refuse(struct rpc_exchange *exchange, json_t *id, enum rpc_code code, const char *why)
{
    struct rpc_request request = {.exchange = exchange, .id = id};
    rpc_hold(&request);
    rpc_fail(&request, code, NULL, "%s", why);
    rpc_release(&request);
}
