/* Reads the values of https_proxy and no_proxy, as curl and Go do. */
#pragma once

#include "runtime/network/address.h"

struct proxy_url {
    char host[HOST_NAME_BYTES + 1]; /* a name or an address */
    uint16_t port;
    struct buf authorization; /* a whole header line, or empty. The caller frees it. */
};

/* [http://][user[:password]@]host[:port][/]. An error doesn't quote it. */
int proxy_url_parse(const char *text, struct proxy_url *out_url, struct err *err);

/*
 * `list` has "*", domains, addresses and subnets, each with an optional port, between commas or
 * spaces. A domain includes all names below it. Give either a name or an address.
 */
bool no_proxy_has(const char *list, const struct host_name *name, const struct address *address,
                  uint16_t port);

/* Whether a URL's host, with or without brackets, is this machine or on that list. */
bool proxy_is_bypassed(const char *list, const char *host, uint16_t port);
