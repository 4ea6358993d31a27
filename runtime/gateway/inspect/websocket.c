#include "runtime/gateway/inspect/websocket.h"

/* The first byte of a frame. */
#define FINAL 0x80
#define EXTENDED 0x70
#define CONTROL 0x08
/* The second. */
#define SCRAMBLED 0x80
#define LENGTH_16_BITS 126
#define LENGTH_64_BITS 127

#define SHORT_HEADER 2

/* How much has to be gathered, as far as what is there tells. 0 for a frame that can't be read. */
static size_t wanted_bytes(const struct websocket *websocket)
{
    const uint8_t *frame = websocket->frame;
    if (websocket->frame_length < SHORT_HEADER)
        return SHORT_HEADER;
    if ((frame[0] & EXTENDED) || (frame[1] & SCRAMBLED))
        return 0;
    if (frame[0] & CONTROL)
        return frame[1] <= WEBSOCKET_CONTROL_MAX ? SHORT_HEADER + (size_t)frame[1] : 0;
    if (frame[1] == LENGTH_64_BITS)
        return SHORT_HEADER + sizeof(uint64_t);
    return SHORT_HEADER + (frame[1] == LENGTH_16_BITS ? sizeof(uint16_t) : 0);
}

static struct span take(struct span *input, uint64_t length)
{
    struct span taken = span_slice(*input, 0, length);
    *input = span_slice(*input, taken.length, SIZE_MAX);
    return taken;
}

/* A message's fragments are masked as one stream. */
static int pass_payload(struct websocket *websocket, struct span *input, struct sieve *sieve)
{
    struct sieve_piece piece = {
        .before = span_of(websocket->frame, websocket->frame_length),
        .data = take(input, websocket->payload_left),
    };
    websocket->frame_length = 0;
    websocket->payload_left -= piece.data.length;
    piece.is_last = websocket->is_final && websocket->payload_left == 0;
    return sieve_write(sieve, piece);
}

static int start_frame(struct websocket *websocket, struct span *input, struct sieve *sieve)
{
    uint8_t *frame = websocket->frame;
    size_t length = websocket->frame_length;

    /* It may come between two fragments, so it is no part of their stream. */
    if (frame[0] & CONTROL) {
        mask_apply(&sieve->mask, frame + SHORT_HEADER, length - SHORT_HEADER);
        websocket->frame_length = 0;
        return sieve_write(sieve, (struct sieve_piece){.before = span_of(frame, length)});
    }

    websocket->is_final = frame[0] & FINAL;
    websocket->payload_left = length == SHORT_HEADER ? frame[1] : 0;
    for (size_t i = SHORT_HEADER; i < length; i++)
        websocket->payload_left = websocket->payload_left << 8 | frame[i];
    return pass_payload(websocket, input, sieve);
}

static int gather(struct websocket *websocket, struct span *input, struct sieve *sieve)
{
    struct span more = take(input, wanted_bytes(websocket) - websocket->frame_length);
    memcpy(websocket->frame + websocket->frame_length, more.data, more.length);
    websocket->frame_length += more.length;

    size_t wanted = wanted_bytes(websocket);
    if (wanted == 0)
        return -1;
    return websocket->frame_length == wanted ? start_frame(websocket, input, sieve) : 0;
}

int websocket_feed(struct websocket *websocket, struct span input, struct sieve *sieve)
{
    while (input.length > 0)
        if ((websocket->payload_left > 0 ? pass_payload : gather)(websocket, &input, sieve) < 0)
            return -1;
    return 0;
}
