#include "runtime/gateway/inspect/sieve.h"

#include "runtime/base/wire.h"

#define WAITING_BYTES_MAX MIB

void sieve_free(struct sieve *sieve)
{
    mask_free(&sieve->mask);
    buf_free(&sieve->waiting);
    buf_free(&sieve->sure);
    buf_free(&sieve->out);
}

static int release(struct sieve *sieve)
{
    struct wire waiting = wire_of(buf_span(&sieve->waiting));
    size_t done = 0;
    size_t used = 0;
    for (;;) {
        struct span before = wire_get_bytes(&waiting);
        struct span after = wire_get_bytes(&waiting);
        size_t length = wire_get_u32(&waiting);
        if (!wire_ok(&waiting) || length > sieve->sure.length - used)
            break;

        struct span data = span_slice(buf_span(&sieve->sure), used, length);
        if (sieve->capture)
            capture_add_body(sieve->capture, data);
        buf_truncate(&sieve->out, 0);
        buf_append_span(&sieve->out, before);
        buf_append_span(&sieve->out, data);
        buf_append_span(&sieve->out, after);
        if (channel_write_buf(sieve->channel, &sieve->out) < 0)
            return -1;
        used += length;
        done = sieve->waiting.length - waiting.rest.length;
    }
    buf_consume(&sieve->waiting, done);
    buf_consume(&sieve->sure, used);
    return 0;
}

int sieve_write(struct sieve *sieve, struct sieve_piece piece)
{
    /* A plain download needs no copy. */
    if (sieve->mask.values.length == 0 && piece.before.length == 0 && piece.after.length == 0) {
        if (sieve->capture)
            capture_add_body(sieve->capture, piece.data);
        return channel_write(sieve->channel, piece.data);
    }

    wire_put_bytes(&sieve->waiting, piece.before);
    wire_put_bytes(&sieve->waiting, piece.after);
    wire_put_u32(&sieve->waiting, (uint32_t)piece.data.length);
    mask_feed(&sieve->mask, piece.data, piece.is_last, &sieve->sure);
    if (sieve->waiting.failed || sieve->sure.failed || sieve->waiting.length > WAITING_BYTES_MAX)
        return -1;
    return release(sieve);
}
