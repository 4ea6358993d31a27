#include "runtime/layers/envelope.h"

#include <endian.h>

/* A frame starts with one of these, and the length of the rest. Both are little-endian. */
#define MAGIC_MANIFEST 0x184D2A5DU
#define MAGIC_HASH 0x184D2A5EU
#define HEADER_BYTES 8
#define TAIL_BYTES (HEADER_BYTES + ENVELOPE_HASH_BYTES)

void envelope_free(struct envelope *envelope)
{
    EVP_MD_CTX_free(envelope->digest);
    buf_free(&envelope->manifest);
    buf_free(&envelope->held);
    *envelope = (struct envelope){0};
}

void envelope_add(struct envelope *envelope, struct span piece)
{
    if (!envelope->digest) {
        envelope->digest = EVP_MD_CTX_new();
        envelope->has_failed |=
            !envelope->digest || !EVP_DigestInit_ex(envelope->digest, EVP_sha256(), NULL);
    }
    envelope->has_failed =
        envelope->has_failed || !EVP_DigestUpdate(envelope->digest, piece.data, piece.length);
}

static void put_header(struct envelope *envelope, uint32_t magic, size_t length, struct buf *out)
{
    const uint32_t header[] = {htole32(magic), htole32((uint32_t)length)};
    buf_append(out, header, sizeof(header));
    envelope_add(envelope, span_of(header, sizeof(header)));
}

int envelope_put_head(struct envelope *envelope, struct span manifest, struct buf *out,
                      struct err *err)
{
    if (manifest.length > ENVELOPE_MANIFEST_MAX)
        return err_set(err, ERR_LIMIT, "The bundle's description is too large.");
    put_header(envelope, MAGIC_MANIFEST, manifest.length, out);
    buf_append_span(out, manifest);
    envelope_add(envelope, manifest);
    return out->failed ? err_no_memory(err) : 0;
}

int envelope_put_tail(struct envelope *envelope, struct buf *out, struct err *err)
{
    put_header(envelope, MAGIC_HASH, ENVELOPE_HASH_BYTES, out);
    if (envelope->has_failed || !EVP_DigestFinal_ex(envelope->digest, envelope->hash, NULL))
        return err_set(err, ERR_INTERNAL, "SHA-256 failed.");
    buf_append(out, envelope->hash, sizeof(envelope->hash));
    return out->failed ? err_no_memory(err) : 0;
}

static int take_manifest(struct envelope *envelope, struct err *err)
{
    struct span held = buf_span(&envelope->held);
    uint32_t header[2];
    if (held.length < HEADER_BYTES)
        return 0;
    memcpy(header, held.data, sizeof(header));
    size_t length = le32toh(header[1]);
    if (le32toh(header[0]) != MAGIC_MANIFEST || length > ENVELOPE_MANIFEST_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "This is no bundle of Paddock's, or its start is damaged. Make one with: "
                       "paddock snapshot export");
    if (held.length < HEADER_BYTES + length)
        return 0;

    buf_append_span(&envelope->manifest, span_slice(held, HEADER_BYTES, length));
    envelope_add(envelope, span_slice(held, 0, HEADER_BYTES + length));
    buf_consume(&envelope->held, HEADER_BYTES + length);
    envelope->has_manifest = true;
    return envelope->manifest.failed ? err_no_memory(err) : 0;
}

int envelope_take(struct envelope *envelope, struct span bytes, struct span *out_layer,
                  struct err *err)
{
    struct buf *held = &envelope->held;
    buf_consume(held, envelope->handed_bytes);
    envelope->handed_bytes = 0;
    buf_append_span(held, bytes);
    if (held->failed)
        return err_no_memory(err);
    if (!envelope->has_manifest && take_manifest(envelope, err) < 0)
        return -1;

    if (envelope->has_manifest && held->length > TAIL_BYTES)
        envelope->handed_bytes = held->length - TAIL_BYTES;
    *out_layer = span_slice(buf_span(held), 0, envelope->handed_bytes);
    envelope_add(envelope, *out_layer);
    return 0;
}

int envelope_verify(struct envelope *envelope, struct err *err)
{
    OWNED_BUF tail = {0};
    if (envelope_put_tail(envelope, &tail, err) < 0)
        return -1;
    if (!envelope->has_manifest ||
        !span_equal(span_slice(buf_span(&envelope->held), envelope->handed_bytes, SIZE_MAX),
                    buf_span(&tail)))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The bundle is damaged: it doesn't match its hash, so it was cut short or "
                       "altered. Use an intact copy.");
    return 0;
}
