/* The netlink messages of steering.h. Only the last of each series asks to be acknowledged. */
#pragma once

#include <netinet/in.h>

#include "runtime/base/buf.h"
#include "runtime/network/plan.h"

/* Room for any one of them. */
#define STEERING_MESSAGE_MAX 1024
#define STEERING_LOOPBACK_INDEX 1

/* In the network's byte order. */
struct steering_address {
    uint8_t bytes[16];
    uint32_t length;
};

/* One of the plan's addresses, or for AF_INET6 its twin. */
static inline struct steering_address steering_address_of(int family, uint32_t plan_address)
{
    struct steering_address address = {{PLAN_V6_PREFIX}, family == AF_INET6 ? 16 : 4};
    uint32_t last = htonl(plan_address);
    memcpy(address.bytes + address.length - sizeof(last), &last, sizeof(last));
    return address;
}

/* For NETLINK_ROUTE: the sandbox's own addresses, and the routes of all others to loopback. */
void steering_put_routes(struct buf *out, bool with_ipv6);

/* For NETLINK_NETFILTER: one transaction. */
void steering_put_rules(struct buf *out, bool with_ipv6, bool nests);
