/* Whole messages from a websocket, in bounded time and memory. */
#pragma once

#include "runtime/websocket/websocket.h"

/* Start with `{.owner = ...}`. It must not move. */
struct message {
    struct span owner; /* whose share of the room it takes */
    struct span bytes; /* holds until the next receive */

    struct buf gathered;
    struct list link;
    bool is_large;
};

/* Returns false at the end. It closes a websocket whose message is too slow, or finds no room. */
bool message_receive(struct message *message, struct websocket *websocket);
void message_free(struct message *message);
