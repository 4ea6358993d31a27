#include "mcp-server/edge/websocket/message.h"

#include "runtime/base/clock.h"

/* Messages up to this size always have room. Larger ones share the rest. */
#define ASSURED_BYTES (64 * KIB)
#define OWNER_BYTES_MAX (3 * WEBSOCKET_MESSAGE_MAX)
#define ALL_BYTES_MAX (256 * MIB)

/* A message has this long, and more for each byte that it brings. */
#define GRACE_MS 30000
#define SLOWEST_BYTES_PER_MS 32

static struct list large_messages = {&large_messages, &large_messages};

void message_free(struct message *message)
{
    if (message->is_large)
        list_remove(&message->link);
    message->is_large = false;
    buf_free(&message->gathered);
}

static bool has_room(struct message *message, size_t more_bytes)
{
    if (message->gathered.length + more_bytes <= ASSURED_BYTES)
        return true;
    if (!message->is_large)
        list_append(&large_messages, &message->link);
    message->is_large = true;

    size_t all_bytes = more_bytes;
    size_t owner_bytes = more_bytes;
    list_for_each(struct message, other, &large_messages, link) {
        all_bytes += other->gathered.length;
        if (span_equal(other->owner, message->owner))
            owner_bytes += other->gathered.length;
    }
    return all_bytes <= ALL_BYTES_MAX && owner_bytes <= OWNER_BYTES_MAX;
}

static bool gather(struct message *message, struct websocket *websocket, struct codec_piece piece)
{
    int64_t start_ms = clock_monotonic_ms();
    do {
        if (!has_room(message, piece.bytes.length) ||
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
