/* The daemon's side of runtime/gateway/protocol.h. It connects again whenever the gateway is lost.
 */
#pragma once

#include "runtime/json/json.h"

struct launcher_client;
struct gateway_link;

/* These can't wait. */
struct gateway_events {
    void (*connected)(void *context); /* to a gateway that may know of no sandbox */
    void (*event)(void *context, json_t *event);
};

/* On a fiber: gives the gateway a few seconds to come up. `ring_fd` is -1 without eBPF. */
int gateway_link_new(struct launcher_client *launcher, int ring_fd,
                     const struct gateway_events *events, void *context,
                     struct gateway_link **out_link, struct err *err);

/* 0 while there is none. `link` may be NULL here and below, which is a gateway that is away. */
int gateway_link_pid(const struct gateway_link *link);

/*
 * Both take `request`, and drop it while the gateway is away: nothing gets out then, and
 * `connected` follows. The first waits for the answer, on a fiber.
 */
int gateway_link_call(struct gateway_link *link, json_t *request, struct err *err);
void gateway_link_tell(struct gateway_link *link, json_t *request);

/* On a fiber: returns once every denial so far has come as an event. It rarely has to wait. */
void gateway_link_settle(struct gateway_link *link);
