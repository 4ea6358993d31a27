/* /v1/tools: the tools as plain JSON. Each request becomes one MCP request to the daemon. */
#include "mcp-server/edge/mcp/body.h"
#include "mcp-server/edge/mcp/conversation.h"
#include "mcp-server/edge/routes.h"
#include "mcp-server/rpc/revisions.h"
#include "mcp-server/rpc/rpc.h"
#include "runtime/base/text.h"
#include "runtime/json/lines.h"
#include "runtime/json/outline.h"

#define TOOLS_PATH "/v1/tools/"
#define KEY_FIELD "Idempotency-Key"

#define LIST_MESSAGE "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/list\"}"
#define CALL_START "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":"
#define CALL_END "}}"

/* Appends all that goes before the arguments. */
static int put_call_start(const struct request *request, struct span name, struct buf *out,
                          struct err *err)
{
    struct span key = {0};
    size_t key_count = http_find_field(request->head, KEY_FIELD, &key);
    if (key_count > 1 || (key_count == 1 && (key.length == 0 || !text_is_utf8(key))))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Give " KEY_FIELD " once, as text that isn't empty.");

    OWNED_BUF peek = {0};
    bool is_peek = request_parameter(request, "peek", &peek);
    if (peek.length > 0 && !span_equal(buf_span(&peek), span_of_string("true")))
        return err_set(err, ERR_INVALID_ARGUMENT, "Write ?peek or ?peek=true, or leave it out.");

    OWNED_JSON *params =
        json_pack("{s:o, s:{s:o, s:b}}", "name", json_from_bytes(name), "_meta", META_REQUEST_KEY,
                  key_count ? json_from_bytes(key) : json_null(), META_PEEK, is_peek);
    buf_append_string(out, CALL_START);
    json_append(out, params);
    if (out->failed)
        return err_no_memory(err);
    buf_truncate(out, out->length - strlen("}"));
    buf_append_string(out, ",\"arguments\":");
    return 0;
}

/* The body, from `start` on, must be one object. Else it could end "arguments" and name a tool. */
static int put_call_end(struct buf *message, size_t start, struct err *err)
{
    if (message->failed)
        return err_no_memory(err);
    struct span body = span_slice(buf_span(message), start, SIZE_MAX);
    memset(message->data + start, ' ', body.length - text_skip_bom(body).length);

    OWNED_JSON *outline = NULL;
    if (strspn((const char *)body.data, " \t\r\n") == body.length)
        buf_append_string(message, "{}");
    else if (json_outline(body, 1, 0, &outline, err) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The body is not valid JSON: %s", err->message);
    else if (!json_is_object(outline))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The body must be a JSON object with the tool's arguments.");
    buf_append_string(message, CALL_END);
    return message->failed ? err_no_memory(err) : 0;
}

/* On failure it has answered. */
static int send_call(struct conversation *conversation, struct request *request, struct span name)
{
    struct err err;
    OWNED_BUF message = {0};
    if (put_call_start(request, name, &message, &err) < 0) {
        request_fail(request, &err);
        return -1;
    }
    size_t start = message.length;
    if (body_read(request, conversation, JSON_MESSAGE_MAX - start - strlen(CALL_END), &message) < 0)
        return -1;
    if (put_call_end(&message, start, &err) < 0 ||
        conversation_send(conversation, buf_span(&message), NULL, &err) < 0) {
        request_fail(request, &err);
        return -1;
    }
    return 0;
}

static int receive_result(struct conversation *conversation, json_t **out_result, struct err *err)
{
    struct conversation_event event;
    do {
        if (conversation_receive(conversation, FIBER_FOREVER, &event, err) < 0)
            return -1;
    } while (event.kind != CONVERSATION_REPLY);

    OWNED_JSON *reply = NULL;
    if (json_parse(event.text, &reply, err) < 0)
        return err_set(err, ERR_INTERNAL, "The daemon's reply can't be read: %s", err->message);
    const json_t *error = json_object_get(reply, "error");
    if (!error) {
        *out_result = json_incref(json_object_get(reply, "result"));
        return 0;
    }

    /* The params are ours but for the name, and wrong arguments are the tool's own error. */
    int64_t code = json_get_integer(error, "code");
    return err_set(err,
                   code == RPC_INVALID_PARAMS   ? ERR_NOT_FOUND
                   : code == RPC_INTERNAL_ERROR ? ERR_INTERNAL
                                                : ERR_INVALID_ARGUMENT,
                   "%s", json_get_string(error, "message") ?: "The call failed.");
}

/* Gives the structured part of a CallToolResult, which stays that one's. */
static int unwrap(json_t *result, json_t **out_value, struct err *err)
{
    const json_t *blocks = json_object_get(result, "content");
    if (json_get_bool(result, "isError")) {
        const json_t *details = json_object_get(json_object_get(result, "_meta"), "paddock/error");
        const char *text = json_get_string(json_array_get(blocks, 0), "text");
        return json_to_err(details, text ?: "The call failed.", err);
    }

    json_t *value = json_object_get(result, "structuredContent");
    OWNED_JSON *images = json_array();
    size_t index;
    const json_t *block;
    json_array_foreach(blocks, index, block) {
        if (json_member_is(block, "type", "image") &&
            json_array_append_new(images, json_pack("{s:O, s:O}", "mime_type",
                                                    json_object_get(block, "mimeType"), "data",
                                                    json_object_get(block, "data"))) < 0)
            return err_no_memory(err);
    }

    /* A tool that may show several says how many, and one that shows one at most doesn't. */
    json_t *first = json_array_get(images, 0);
    if (first && (json_has(value, "image_count") ? json_object_set(value, "images", images)
                                                 : json_object_set(value, "image", first)) < 0)
        return err_no_memory(err);
    *out_value = value;
    return 0;
}

static void serve_list(struct conversation *conversation, struct request *request)
{
    struct err err;
    OWNED_JSON *result = NULL;
    if (request_check_reads(request) < 0)
        return;
    if (conversation_send(conversation, span_of_string(LIST_MESSAGE), NULL, &err) < 0 ||
        receive_result(conversation, &result, &err) < 0)
        conversation_refuse(conversation, request, &err);
    else
        request_reply_json(request, 200, result);
}

static void serve_call(struct conversation *conversation, struct request *request, struct span name)
{
    if (!request_is(request, "POST")) {
        request_refuse_method(request, "POST");
        return;
    }
    if (send_call(conversation, request, name) < 0)
        return;

    struct err err;
    OWNED_JSON *result = NULL;
    json_t *value = NULL;
    conversation_abort_on_hangup(conversation, request);
    if (receive_result(conversation, &result, &err) < 0 || unwrap(result, &value, &err) < 0)
        conversation_refuse(conversation, request, &err);
    else
        request_reply_json(request, 200, value);
}

void api_serve_tool(struct request *request)
{
    OWNED_CONVERSATION conversation = {0};
    if (conversation_open(&conversation, request, span_of_string("")) < 0)
        return;
    struct span name = span_slice(request->path, strlen(TOOLS_PATH), SIZE_MAX);
    if (name.length == 0)
        serve_list(&conversation, request);
    else
        serve_call(&conversation, request, name);
}
