/*
 * Looks at what a client says first on a connection to a name, since many sites share an address.
 * TLS and HTTP must be for that name. On ports 80 and 443, nothing else but SSH gets through.
 */
#pragma once

#include "runtime/gateway/upstream.h"

/* On a fiber: carries the connection until it is over. After -1, reset both sockets. */
int screening_run(struct tenant *tenant, const struct destination *destination,
                  struct socket *client, const struct upstream *upstream);
