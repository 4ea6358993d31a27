#include "mcp-server/edge/websocket/message.h"

#include "runtime/base/clock.h"

/* A message has this long, and more for each byte that it brings. */
#define GRACE_MS 30000
#define SLOWEST_BYTES_PER_MS 32

void message_free(struct message *message)
{
    claim_set(&message->claim, 0);
    buf_free(&message->gathered);
}

static bool gather(struct message *message, struct websocket *websocket, struct codec_piece piece)
{
    int64_t start_ms = clock_monotonic_ms();
    do {
        if (!claim_try(&message->claim, message->gathered.length + piece.bytes.length) ||
            !buf_reserve(&message->gathered, piece.bytes.length)) {
            websocket_close(websocket, WEBSOCKET_TRY_AGAIN,
                            "The server holds too many large messages. Try again shortly.");
            return false;
        }
        buf_append_span(&message->gathered, piece.bytes);
        if (piece.is_last)
            return true;
        int64_t earned_ms = (int64_t)message->gathered.length / SLOWEST_BYTES_PER_MS;
        websocket_set_deadline(websocket, start_ms + GRACE_MS + earned_ms);
    } while (websocket_receive(websocket, &piece));
    return false;
}

bool message_receive(struct message *message, struct websocket *websocket)
{
    struct codec_piece piece;
    message_free(message);
    if (!websocket_receive(websocket, &piece))
        return false;
    if (piece.is_last) {
        message->bytes = piece.bytes;
        return true;
    }

    if (!gather(message, websocket, piece)) {
        message_free(message);
        return false;
    }
    websocket_set_deadline(websocket, FIBER_FOREVER);
    message->bytes = buf_span(&message->gathered);
    return true;
}
