/* The way from a URL to a channel that the token may be sent on. */
#pragma once

#include "integrations/remote/url.h"
#include "runtime/http/channel.h"

/* On a fiber. Without TLS it refuses all but loopback, unless the environment allows more. */
int reach_dial(const struct url *url, int64_t deadline_ms, struct socket **out_socket,
               struct err *err);

/* Starts TLS if the URL has it, and checks the certificate and its name. */
int reach_secure(const struct url *url, struct channel *channel, struct err *err);
