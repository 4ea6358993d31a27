/* One side of a connection, with or without TLS. One fiber may read while another writes. */
#pragma once

#include <openssl/ssl.h>

#include "runtime/loop/socket.h"

struct channel {
    struct socket *socket; /* borrowed */
    struct span early;     /* borrowed; it is read before the socket */
    SSL *ssl;              /* NULL without TLS */
    bool is_cut;           /* the input ended without TLS's notice, so some may be missing */
};

/* Leaves the socket open. */
void channel_free(struct channel *channel);
#define OWNED_CHANNEL CLEANUP(channel_free) struct channel

/*
 * Takes `ssl`, which has no BIO yet, and shakes hands. The error is ERR_UNAVAILABLE if the peer
 * just left or fell silent.
 */
int channel_start_tls(struct channel *channel, SSL *ssl, struct err *err);

/* Returns how many bytes it read, 0 at the end, or -1. */
ssize_t channel_read(struct channel *channel, void *out, size_t size);
int channel_write(struct channel *channel, struct span data);
/* Fails if `data` did. */
int channel_write_buf(struct channel *channel, const struct buf *data);
/* Says that no more will be written. Reading goes on. */
void channel_finish(struct channel *channel);
