/* The edge's certificate, and its side of the handshake. */
#pragma once

#include "runtime/config/site.h"
#include "runtime/http/channel.h"

/* Reads both by offset, and closes them. Errors name the fix. */
int tls_load(int certificate_fd, int key_fd, struct err *err);

/* Whether the certificate is good for that name or address. Without one, for none. */
bool tls_covers(const struct site_authority *authority);

/* Within the channel's read deadline. The error is ERR_UNSUPPORTED if the client speaks no TLS. */
int tls_serve(struct channel *channel, struct err *err);
