/* One side of a connection, with or without TLS. One fiber may read while another writes. */
#pragma once

#include <openssl/ssl.h>

#include "runtime/loop/socket.h"

struct channel {
    struct socket *socket; /* borrowed */
    struct span early;     /* borrowed; it is read before the socket */
    SSL *ssl;              /* NULL without TLS */
    bool is_cut;           /* the input ended without TLS's notice, so some may be missing */

    /*
     * Time limits, which may be changed between calls. 0 is none. A call that runs into one fails
     * with ETIMEDOUT, after which a read may be tried again.
     */
    int64_t read_deadline_ms; /* reads fail from then on, even if there is more to read */
    int64_t read_stall_ms;    /* how long one read may wait */
    int64_t write_stall_ms;   /* how long a write may wait for the peer to take the next 64 kB */
    bool is_jammed;           /* a write has timed out, so all later ones fail at once */
};

/* Leaves the socket open. */
void channel_free(struct channel *channel);
#define OWNED_CHANNEL CLEANUP(channel_free) struct channel

/*
 * Takes `ssl`, which has no BIO yet, and shakes hands. The error is ERR_UNAVAILABLE if the peer
 * just left or fell silent.
 */
int channel_start_tls(struct channel *channel, SSL *ssl, struct err *err);

/*
 * For a channel that may stay quiet for long: gives up its buffers, and waits until there is
 * something to read, or the end. Only after a read has timed out, and while nobody writes.
 */
int channel_rest(struct channel *channel);

/* Returns how many bytes it read, 0 at the end, or -1. */
ssize_t channel_read(struct channel *channel, void *out, size_t size);
int channel_write(struct channel *channel, struct span data);
/* Fails if `data` did. */
int channel_write_buf(struct channel *channel, const struct buf *data);
/* Says that no more will be written. Reading goes on. */
void channel_finish(struct channel *channel);
