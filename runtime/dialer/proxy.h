/* The host's upstream HTTP proxy. */
#pragma once

#include "runtime/base/id.h"
#include "runtime/loop/socket.h"
#include "runtime/network/address.h"

/*
 * Once. Both may be NULL. If the URL is not one that we can use, each connection that needs the
 * proxy fails and says so: going around it may be against the network's rules.
 */
int proxy_open(const char *url, const char *no_proxy, struct err *err);

/* Whether there is one, and `no_proxy` makes no exception. Loopback is always one. */
bool proxy_serves_name(const struct host_name *name, uint16_t port);
bool proxy_serves_address(const struct address *address, uint16_t port);

/*
 * On a fiber: opens a tunnel to `host`, a name or an address. `*out_socket` is set as soon as there
 * is one, so that the caller can abort it, and is the caller's to close also on failure.
 */
int proxy_connect(const struct sandbox_id *asker, const char *host, uint16_t port,
                  int64_t deadline_ms, struct socket **out_socket, struct err *err);

/* As proxy_connect(), without a tunnel. Each request then needs a whole URL and proxy_fields(). */
int proxy_reach(const struct sandbox_id *asker, int64_t deadline_ms, struct socket **out_socket,
                struct err *err);
/* Whole header lines, or "". */
const char *proxy_fields(void);
