/* Answers a connection from a recording. Nothing here can reach a network. */
#pragma once

#include "runtime/gateway/record/player.h"
#include "runtime/loop/socket.h"

/* All of it stays the caller's. */
struct playback {
    struct player *player;
    struct socket *client;
    const struct host_name *name; /* as it was dialled */
    uint16_t port;
    /* Reports what the recording can't answer. It doesn't wait. */
    void (*miss)(const struct playback *playback, const char *detail);
};

/* On a fiber: returns once the connection is over. After -1, reset it. */
int playback_serve(const struct playback *playback);
