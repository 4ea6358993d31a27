/* The gateway's two TLS roles: a server to the sandbox, and a client to the real host. */
#pragma once

#include "runtime/http/channel.h"
#include "runtime/network/address.h"

/* `trust` is PEM, and is copied. */
int tls_open(struct span trust, struct err *err);

/* Answers as `name`, with a certificate from the gateway's authority. */
int tls_accept(struct channel *channel, const struct host_name *name, struct err *err);
/* Succeeds only if the peer has proved, by way of `trust`, that it is `name`. */
int tls_connect(struct channel *channel, const struct host_name *name, struct err *err);
