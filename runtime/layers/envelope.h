/*
 * What a bundle has around its layer: the manifest before it, and the hash after it. Each is a
 * skippable frame of zstd, so that the whole file is still a compressed tar.
 */
#pragma once

#include <openssl/evp.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

#define ENVELOPE_MANIFEST_MAX MIB
#define ENVELOPE_HASH_BYTES 32

/* Start with a zeroed one, and use it in one direction. */
struct envelope {
    EVP_MD_CTX *digest;
    bool has_failed;
    uint8_t hash[ENVELOPE_HASH_BYTES]; /* at the end */

    /* For reading. */
    struct buf manifest;
    bool has_manifest;
    struct buf held; /* what can't be handed on yet, since it may be the end */
    size_t handed_bytes;
};

void envelope_free(struct envelope *envelope);

/* Writing: the head, then each piece of the layer, which the caller sends itself, then the tail. */
int envelope_put_head(struct envelope *envelope, struct span manifest, struct buf *out,
                      struct err *err);
void envelope_add(struct envelope *envelope, struct span piece);
int envelope_put_tail(struct envelope *envelope, struct buf *out, struct err *err);

/* Reading. `out_layer` is its next part, which may be empty, and holds until the next call. */
int envelope_take(struct envelope *envelope, struct span bytes, struct span *out_layer,
                  struct err *err);
/* After the last byte. */
int envelope_verify(struct envelope *envelope, struct err *err);
