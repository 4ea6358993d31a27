/*
 * Masks a stream on its way to a channel, and leaves the framing around its pieces alone.
 *
 * Each piece is written whole and by itself, once all of it is sure. If only its doubtful end were
 * held back, the cut would tell a sandbox that those bytes start a secret, and with an upstream
 * that repeats what it is told, it could guess a value byte by byte.
 */
#pragma once

#include "runtime/base/mask.h"
#include "runtime/gateway/record/capture.h"
#include "runtime/http/channel.h"

/* Start with `{.channel = ...}`. */
struct sieve {
    struct channel *channel;
    struct capture *capture; /* optional: gets the pieces as the channel does, without framing */
    struct mask mask;
    struct buf waiting; /* for each piece: what goes before and after it, and its length */
    struct buf sure;    /* the masked bytes of those pieces, so far */
    struct buf out;
};

void sieve_free(struct sieve *sieve);

struct sieve_piece {
    struct span before;
    struct span data;
    struct span after;
    bool is_last; /* no value goes on past this piece */
};

int sieve_write(struct sieve *sieve, struct sieve_piece piece);
