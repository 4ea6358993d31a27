/* Serves requests in JSON, one a line, on a listening socket: see protocol.h for their form. */
#pragma once

#include "runtime/json/json.h"

/* One row for each "op". A table ends with a row whose name is NULL. */
struct service_op {
    const char *name;
    /* On the peer's fiber. `answer` holds {"ok": true}, and takes any other members. */
    int (*run)(const json_t *request, json_t *answer, struct err *err);
};

struct service_options {
    const struct service_op *ops;
    size_t request_max_bytes;
    bool one_peer;           /* a new connection replaces the old one */
    void (*connected)(void); /* optional: before a new peer's first request */
};

struct service;

/* Takes `listen_fd`. It serves for as long as the program runs. `out_service` is optional. */
int service_open(int listen_fd, const struct service_options *options, struct service **out_service,
                 struct err *err);

/*
 * Sends an event to every peer, without waiting. It is in the peer's socket on return, unless that
 * is full: then it is queued, and a peer that lets too much gather is dropped.
 */
void service_send(struct service *service, const json_t *event);
