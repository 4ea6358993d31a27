/* The way from an allowed destination to a connected socket: directly, or through the proxy. */
#pragma once

#include "runtime/dialer/resolve.h"
#include "runtime/gateway/destination.h"

/* Start with a zeroed one. Its socket is the caller's to abort, and to close also on failure. */
struct upstream {
    struct socket *socket;
    enum {
        UPSTREAM_PENDING,
        UPSTREAM_BY_ADDRESS,
        UPSTREAM_BY_NAME
    } way;
    struct address address;       /* with UPSTREAM_BY_ADDRESS */
    struct address_list resolved; /* with UPSTREAM_BY_NAME: what the host found, if anything */
    const char *proxy_fields;     /* if the socket is no tunnel, and takes only requests for URLs */
};

/* On a fiber. It reports its own failure as a denial, unless the fiber was cancelled. */
int upstream_connect(struct upstream *upstream, struct tenant *tenant,
                     const struct destination *destination);

/* By the sandbox's rules as they are now. */
enum verdict upstream_check(const struct upstream *upstream, const struct tenant *tenant,
                            const struct destination *destination);
