/* A sandbox's name server. It answers from the rules alone, and never asks another. */
#pragma once

#include "runtime/gateway/tenant.h"

/* Answers one datagram that waits on `fd`. Returns -1 with errno set if there was none. */
int dns_serve_datagram(struct tenant *tenant, int fd);

/* On a fiber: answers until the client ends, falls silent or sends garbage. */
void dns_serve_stream(struct tenant *tenant, struct socket *client);
