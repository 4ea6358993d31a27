/* Whole messages from a websocket, in bounded time and memory. */
#pragma once

#include "mcp-server/rpc/budget.h"
#include "runtime/websocket/websocket.h"

/* Start with a claim on BUDGET_FRAGMENTS. */
struct message {
    struct claim claim;
    struct span bytes; /* holds until the next receive */
    struct buf gathered;
};

/* Returns false at the end. It closes a websocket whose message is too slow, or finds no room. */
bool message_receive(struct message *message, struct websocket *websocket);
void message_free(struct message *message);
