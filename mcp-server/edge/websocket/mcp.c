/* /mcp over a websocket: each of its messages is one of JSON-RPC. */
#include "mcp-server/edge/departure.h"
#include "mcp-server/edge/mcp/conversation.h"
#include "mcp-server/edge/routes.h"
#include "mcp-server/edge/seats.h"
#include "mcp-server/edge/websocket/message.h"
#include "mcp-server/edge/websocket/upgrade.h"
#include "mcp-server/rpc/rpc.h"
#include "runtime/json/scan.h"

#define STALL_MS 45000

struct client {
    struct request *request;
    struct conversation conversation;
    struct websocket *websocket;
    struct fiber_lock replying; /* held until pass_replies() returns */
    bool is_receiving;
};

/* What came just before a close frame, such as a cancellation, must still reach the daemon. */
static void on_closing(void *context)
{
    struct client *client = context;
    seat_loosen(client->request->seat);
    if (!client->is_receiving)
        conversation_abort(&client->conversation);
}

static void pass_replies(void *context)
{
    struct client *client = context;
    struct conversation_event event;
    struct err err;
    while (conversation_receive(&client->conversation, FIBER_FOREVER, &event, &err) > 0)
        if (event.kind != CONVERSATION_STATE && event.text.length > 0)
            websocket_send(client->websocket, CODEC_TEXT, event.text);

    if (client->conversation.is_denied)
        websocket_close(client->websocket, WEBSOCKET_POLICY, UPGRADE_DENIED_REASON);
    else
        websocket_close(client->websocket, WEBSOCKET_FAILED, err.message);
    fiber_unlock(&client->replying);
}

static void refuse(struct client *client, struct span message, const struct err *why)
{
    struct json_scan scan = {0};
    json_scan_feed(&scan, message);
    OWNED_JSON *reply = json_pack("{ss so? s{si ss}}", "jsonrpc", "2.0", "id", json_scan_id(&scan),
                                  "error", "code", RPC_INTERNAL_ERROR, "message", why->message);
    OWNED_BUF text = {0};
    if (reply)
        json_append(&text, reply);
    if (!reply || text.failed)
        websocket_close(client->websocket, WEBSOCKET_TRY_AGAIN, why->message);
    else
        websocket_send(client->websocket, CODEC_TEXT, buf_span(&text));
}

static void pass_messages(struct client *client)
{
    CLEANUP(message_free)
    struct message message = {
        .claim = {.account = client->request->account, .budget = BUDGET_FRAGMENTS}};
    for (;;) {
        client->is_receiving = true;
        bool has_message = message_receive(&message, client->websocket);
        client->is_receiving = false;
        if (!has_message)
            return;

        struct err err;
        if (conversation_send(&client->conversation, message.bytes, NULL, &err) == 0)
            continue;
        if (err.code != ERR_LIMIT)
            return;
        refuse(client, message.bytes, &err);
    }
}

static void converse(struct client *client)
{
    struct err err;
    fiber_lock_init(&client->replying);
    fiber_lock(&client->replying, FIBER_FOREVER);
    if (fiber_start(pass_replies, client, NULL, &err) < 0) {
        websocket_close(client->websocket, WEBSOCKET_TRY_AGAIN, err.message);
        return;
    }
    departure_adjust(-1); /* it may be idle for ever, so only its messages count */
    pass_messages(client);
    departure_adjust(1);
    conversation_abort(&client->conversation);
    fiber_lock(&client->replying, FIBER_FOREVER);
}

void websocket_serve_mcp(struct request *request)
{
    struct client client = {.request = request};
    const struct websocket_options options = {
        .protocol = "mcp", .stall_ms = STALL_MS, .on_closing = on_closing, .context = &client};
    if (upgrade_check(request, &options) == 0 &&
        conversation_open(&client.conversation, request, span_of("", 0)) == 0 &&
        upgrade_accept(request, &options, &client.websocket) == 0)
        converse(&client);
    conversation_close(&client.conversation);
    upgrade_free(&client.websocket);
}
