/*
 * Connections whose HTTP the gateway reads: plain ones to a name, and TLS to a secret's host or
 * from a sandbox that is recorded.
 */
#pragma once

#include "runtime/gateway/secrets/secrets.h"
#include "runtime/loop/socket.h"

struct mask;
struct recording;

/* An allowed connection. All of it stays the caller's. */
struct inspection {
    struct socket *client;
    struct socket *upstream; /* connected */
    struct span early;       /* what was read from the client so far, and not yet passed on */
    const struct host_name *name;
    uint16_t port;
    /* NULL unless `upstream` is a proxy that takes whole URLs. Then its header lines, or "". */
    const char *proxy_fields;
    /* The sandbox's. It may change at any wait, so each request looks at it anew. */
    const struct secret_grants *grants;
    /* Reports a DENIAL_* of runtime/gateway/protocol.h. It doesn't wait. */
    void (*deny)(const struct inspection *inspection, const char *reason, const char *detail);
    /* Optional. Reports that a secret goes into a request. It doesn't wait. */
    void (*use)(const struct inspection *inspection, const char *secret, const char *method);
    /* Optional. It gets the responses, and `skip` hears of those that it doesn't: UNRECORDED_*. */
    struct recording *recording;
    void (*skip)(const struct inspection *inspection, const char *reason);
    /* Optional. Values to keep out of the recording, even if they are no longer granted. */
    const struct mask *exposed;
};

/*
 * Once, before the gateway confines itself: makes or loads the CA in the working folder, and writes
 * the trust files. `trust` holds the PEM certificates that upstream servers are checked against.
 */
int inspect_open(struct span trust, struct err *err);

/* On a fiber. Each returns once the connection is over, or one of its sockets is aborted. */

/* Every request's Host must be the name. No secret is put in. */
void inspect_plain(const struct inspection *inspection);
/* `early` starts with a hello whose SNI is the name. Host is checked too, and secrets are put in.
 */
void inspect_tls(const struct inspection *inspection);
