#include "mcp-server/edge/websocket/upgrade.h"

#include "mcp-server/edge/metrics.h"
#include "mcp-server/edge/routes.h"
#include "runtime/base/text.h"

#define KEY_BYTES 16

int websocket_open(struct err *err)
{
    return codec_open(err);
}

/* Only the one spelling, since the key is copied into a request of our own. */
static bool is_key(struct span text)
{
    OWNED_BUF bytes = {0};
    OWNED_BUF again = {0};
    if (text_decode_base64(&bytes, text) < 0 || bytes.length != KEY_BYTES)
        return false;
    text_encode_base64(&again, buf_span(&bytes));
    return span_equal(text, buf_span(&again));
}

static bool offers_protocols(const struct request *request)
{
    struct span value;
    return http_find_field(request->head, "sec-websocket-protocol", &value) > 0;
}

/* Returns the status of the refusal, or 0. */
static unsigned find_fault(struct request *request, const char *protocol, struct err *err)
{
    if (!request->head->wants_upgrade || request->head->minor_version == 0 ||
        !request_lists(request, "upgrade", "websocket")) {
        buf_append_string(&request->reply_fields, "Upgrade: websocket\r\n");
        err_record(err, ERR_INVALID_ARGUMENT,
                   "This needs a websocket. If a proxy is in between, it must pass on Upgrade and "
                   "Connection, in HTTP/1.1.");
        return HTTP_STATUS_UPGRADE_REQUIRED;
    }
    if (!http_is(request_field(request, "sec-websocket-version"), "13")) {
        buf_append_string(&request->reply_fields,
                          "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n");
        err_record(err, ERR_UNSUPPORTED, "Sec-WebSocket-Version must be 13.");
        return HTTP_STATUS_UPGRADE_REQUIRED;
    }

    if (!is_key(request_field(request, "sec-websocket-key")))
        err_record(err, ERR_INVALID_ARGUMENT, "Sec-WebSocket-Key must be 16 bytes in base64.");
    else if (request->head->is_chunked || request->head->length > 0)
        err_record(err, ERR_INVALID_ARGUMENT, "A websocket's handshake has no body.");
    else if (offers_protocols(request) &&
             !request_lists(request, "sec-websocket-protocol", protocol))
        err_record(err, ERR_UNSUPPORTED, "Offer the subprotocol \"%s\" here.", protocol);
    else
        return 0;
    return HTTP_STATUS_BAD_REQUEST;
}

int upgrade_check(struct request *request, const struct websocket_options *options)
{
    if (!request_is(request, "GET")) {
        request_refuse_method(request, "GET");
        return -1;
    }
    struct err err;
    unsigned status = find_fault(request, options->protocol, &err);
    if (status == 0)
        return 0;
    request_refuse(request, status, &err);
    return -1;
}

int upgrade_accept(struct request *request, const struct websocket_options *options,
                   struct websocket **out_websocket)
{
    struct websocket_options chosen = *options;
    chosen.reader = request->reader;
    if (!offers_protocols(request))
        chosen.protocol = NULL;

    struct err err;
    struct span key = request_field(request, "sec-websocket-key");
    if (websocket_accept(&chosen, key, out_websocket, &err) < 0) {
        request_refuse(request, HTTP_STATUS_SERVICE_UNAVAILABLE, &err);
        return -1;
    }
    request->status = HTTP_STATUS_SWITCHING_PROTOCOLS;
    request->must_close = true;
    metrics_adjust(METRICS_WEBSOCKETS, 1);
    return 0;
}

void upgrade_free(struct websocket **websocket)
{
    if (!*websocket)
        return;
    websocket_free(websocket);
    metrics_adjust(METRICS_WEBSOCKETS, -1);
}
