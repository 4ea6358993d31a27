/* Content that is known by its hash, and where a layer's bytes go. */
#pragma once

#include <nettle/sha2.h>

#include "runtime/network/oci_reference.h"

/* What a manifest or an index says of some content. */
struct blob {
    struct oci_digest digest;
    uint64_t size_bytes;
};

/* Of all that `hash` has been given. */
struct oci_digest blob_digest(struct sha256_ctx *hash);
struct oci_digest blob_digest_of(struct span content);

/* Fails unless `found` is `wanted`. `place` is such as "the archive". */
int blob_check(const struct blob *wanted, const struct blob *found, const char *place,
               struct err *err);

/* One layer on its way to the daemon. */
struct delivery {
    int fd;         /* -1 once its reader has gone */
    int channel_fd; /* see PULLER_FETCH */
    uint64_t done_bytes;
    int64_t reported_ms;
};

/*
 * It goes on without a reader. One that stops at a damaged byte can only guess at the cause, which
 * the digest then tells.
 */
int delivery_write(struct delivery *delivery, struct span bytes, struct err *err);

/* Waits that long, and fails as soon as the daemon closes the socket. */
int channel_pause(int channel_fd, int duration_ms, struct err *err);
