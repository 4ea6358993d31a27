/*
 * Where a pull may connect, and how. A registry names further hosts, for tokens and in redirects,
 * and each of them is held to this too.
 */
#pragma once

#include "runtime/json/json.h"
#include "runtime/network/oci_reference.h"

struct reach {
    /* The registries that the operator wrote out, and the pinned names. None unless ours is one. */
    const json_t *private;
    const json_t *pins;  /* the policy's network.hosts */
    const json_t *plain; /* the registries that may do without TLS at any address */
    const char *proxy;   /* or NULL */
    const char *no_proxy;
};

/* A URL's scheme, host and port. */
struct origin {
    bool is_plain;
    struct host_name host; /* or an address, in brackets if it is IPv6 */
    uint16_t port;
};

int origin_parse(const char *scheme, const char *host, const char *port, struct origin *out_origin,
                 struct err *err);
bool origin_equal(const struct origin *a, const struct origin *b);
/* As a registry's name has it: without the scheme's own port. */
struct oci_registry origin_format(const struct origin *origin);

bool reach_find_pin(const struct reach *reach, const struct origin *origin,
                    struct address *out_address);
bool reach_uses_proxy(const struct reach *reach, const struct origin *origin);

/* `address` is NULL if only the proxy knows it. `is_own` says that it is one of the host's own. */
int reach_check(const struct reach *reach, const struct origin *origin,
                const struct address *address, bool is_own, struct err *err);
/* The same, with a look at the host's addresses. */
int reach_check_socket(const struct reach *reach, const struct origin *origin,
                       const struct sockaddr *socket, struct err *err);

/*
 * A proxy makes its own look-up, and may be the only one that can. Ours still catches a name that
 * is known to lead inside. For a stranger's registry, the proxy must be given the address we found.
 */
int reach_check_proxied(const struct reach *reach, const struct origin *origin, bool *out_is_pinned,
                        struct address *out_address, struct err *err);
