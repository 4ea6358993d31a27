/*
 * What the edge knows of a preview token that is in use. The daemon hangs up on a lease when its
 * token ends, so for as long as the lease holds, a request needs no word with the daemon.
 */
#pragma once

#include "mcp-server/edge/preview/upstream.h"
#include "mcp-server/edge/request.h"

struct lease;

struct lease_terms {
    struct span token;
    struct account *account;
    struct sandbox_id sandbox;
    uint16_t port;
    int64_t expires_wall_ms;
};

/* The error is ERR_DENIED for anything but a preview link's token that is in force. */
int lease_take(struct span token, struct lease **out_lease, struct err *err);
/* Accepts a NULL one. */
void lease_release(struct lease **lease);
#define OWNED_LEASE CLEANUP(lease_release) struct lease

const struct lease_terms *lease_terms(const struct lease *lease);
struct upstream_pool *lease_pool(struct lease *lease);

/*
 * A new connection to the app, which wakes the sandbox. If nothing listens, the error is
 * ERR_NOT_FOUND, and `out_ports` gets a new reference to the array of the ports that do.
 */
int lease_dial(struct lease *lease, struct upstream **out_upstream, json_t **out_ports,
               struct err *err);

enum visit_stage {
    VISIT_AWAITING, /* the head of the answer. This is activity, though nothing moves. */
    VISIT_STREAMING,
};

/*
 * A request that is being served under a lease, which watches over it. When the token ends, both
 * its connections are aborted. The app's is when that stalls, or is silent and the client has left.
 */
struct visit {
    struct request *request;
    struct lease *lease;
    struct upstream *upstream; /* may be NULL */
    enum visit_stage stage;
    int64_t moved_ms;
    bool has_stalled;
    struct list link;
};

/* Start with `{.request = ..., .lease = ...}`. ERR_LIMIT if there are too many. */
int visit_begin(struct visit *visit, struct err *err);
/* Says that bytes have moved. */
void visit_touch(struct visit *visit);
void visit_end(struct visit *visit);
