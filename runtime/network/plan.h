/*
 * The addresses inside a sandbox's network namespace, which has no link to anything.
 *
 * All addresses are routed to its loopback. TCP to any but its own is steered to the gateway's
 * listener, where getsockname() gives the address that was dialled. The rest is refused.
 */
#pragma once

/* 198.18.0.0/15 is set aside for benchmarks, so no real host has these. In the host's byte order.
 */
#define PLAN_SANDBOX_V4 0xC6120002U  /* 198.18.0.2: its own, and the source of what it sends */
#define PLAN_RESOLVER_V4 0xC6120001U /* 198.18.0.1: DNS, by UDP and TCP */
#define PLAN_RESOLVER_TEXT "198.18.0.1"
#define PLAN_RESOLVER_PORT 53
/* The listeners are on the resolver's address, at a port that is assigned to nothing. */
#define PLAN_LISTENER_PORT 4

/* An allowed name gets a stand-in from here. */
#define PLAN_STAND_IN_FIRST 0xC6120100U
#define PLAN_STAND_IN_LAST 0xC613FFFEU

/* The first 12 bytes of the IPv6 twin of each of those: fd70:6164:646b::/96. */
#define PLAN_V6_PREFIX 0xFD, 0x70, 0x61, 0x64, 0x64, 0x6B, 0, 0, 0, 0, 0, 0

/*
 * The gateway's sockets in there. The launcher makes them and init holds them, so that whatever
 * comes while no gateway runs just waits. Init listens on a second unix socket, named by the
 * sandbox's id in GATEWAY_FD_SANDBOXES: to each connection it sends one byte with all of these that
 * exist, in this order, and hangs up. They come out of a sandbox, so the gateway checks them.
 */
enum plan_socket {
    PLAN_SOCKET_DNS,    /* UDP, on the resolver's port 53 */
    PLAN_SOCKET_TCP_V4, /* listens */
    PLAN_SOCKET_TCP_V6, /* listens; absent if the kernel has no IPv6 */
    PLAN_SOCKET_COUNT
};
