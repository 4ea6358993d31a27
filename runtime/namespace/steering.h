/*
 * Sets a sandbox's network namespace up as runtime/network/plan.h describes.
 *
 * That is the same for every sandbox, so the netlink messages are put together once, and a start
 * only sends them: one packet for the addresses and routes, and one for nftables.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"
#include "runtime/network/plan.h"

struct steering {
    bool has_ipv6;
    struct buf routes;
    struct buf rules;
    struct buf nest_rules; /* in their place, for a sandbox that may make containers */
};

/* Tries it out in a namespace of its own, and fails unless it works. */
int steering_open(struct steering *steering, struct err *err);
void steering_free(struct steering *steering);

/* For a VM's guest, which is static and so has no libnftnl. It gets no `nest_rules`. */
void steering_put(struct buf *out, const struct steering *steering);
int steering_get(struct span bytes, struct steering *out_steering, struct err *err);

/* What steering_apply() makes. Its caller's exit closes them all, also after a failure. */
struct steering_sockets {
    int fds[PLAN_SOCKET_COUNT];
    size_t count;
};

/*
 * In a process that has made a network namespace, raised its loopback, and will soon exit. It
 * leaves its netlink sockets open, since closing nftables' may wait for an RCU grace period.
 */
int steering_apply(const struct steering *steering, bool nests,
                   struct steering_sockets *out_sockets, struct err *err);

/* In a new network namespace. */
int steering_raise_loopback(struct err *err);
