#include "runtime/layers/certificates.h"

#include <nettle/sha1.h>

#include "runtime/base/wire.h"
#include "runtime/gateway/protocol.h"

#define PEM_END "-----END CERTIFICATE-----\n"

#define JKS_HEAD_BYTES 12

/* Most are in both, and every program that starts would parse them twice. */
void certificates_add_pem(struct buf *out, struct span own, struct span wanted)
{
    if (own.length > 0 && own.data[own.length - 1] != '\n')
        buf_append_byte(out, '\n');
    for (const uint8_t *end;
         (end = memmem(wanted.data, wanted.length, PEM_END, strlen(PEM_END)));) {
        struct span block = span_of(wanted.data, (size_t)(end - wanted.data) + strlen(PEM_END));
        if (!memmem(own.data, own.length, block.data, block.length))
            buf_append_span(out, block);
        wanted = span_slice(wanted, block.length, SIZE_MAX);
    }
}

static void seal(struct span content, uint8_t out_checksum[SHA1_DIGEST_SIZE])
{
    struct sha1_ctx context;
    sha1_init(&context);
    sha1_update(&context, sizeof(JKS_SEAL) - 1, (const uint8_t *)JKS_SEAL);
    sha1_update(&context, content.length, content.data);
    sha1_digest(&context, SHA1_DIGEST_SIZE, out_checksum);
}

static bool open_java(struct span store, uint32_t *out_count, struct span *out_entries)
{
    if (store.length < JKS_HEAD_BYTES + SHA1_DIGEST_SIZE)
        return false;
    uint8_t checksum[SHA1_DIGEST_SIZE];
    struct wire wire = wire_of(span_slice(store, 0, store.length - sizeof(checksum)));
    seal(wire.rest, checksum);
    if (memcmp(checksum, store.data + wire.rest.length, sizeof(checksum)) != 0 ||
        wire_get_u32(&wire) != JKS_MAGIC || wire_get_u32(&wire) != JKS_VERSION)
        return false;
    *out_count = wire_get_u32(&wire);
    *out_entries = wire.rest;
    return true;
}

bool certificates_merge_java(struct buf *out, struct span own, struct span wanted)
{
    uint32_t counts[2];
    struct span entries[2];
    if (!open_java(own, &counts[0], &entries[0]) || !open_java(wanted, &counts[1], &entries[1]))
        return false;

    uint8_t checksum[SHA1_DIGEST_SIZE];
    size_t start = out->length;
    wire_put_u32(out, JKS_MAGIC);
    wire_put_u32(out, JKS_VERSION);
    wire_put_u32(out, counts[0] + counts[1]);
    buf_append_span(out, entries[0]);
    buf_append_span(out, entries[1]);
    seal(span_slice(buf_span(out), start, SIZE_MAX), checksum);
    buf_append(out, checksum, sizeof(checksum));
    return true;
}
