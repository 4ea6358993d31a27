/*
 * paddock-puller: how it is started, and what the daemon and it say to each other.
 *
 * It serves one image, on a SOCK_SEQPACKET socket, until that is closed. It talks to the network
 * and reads archives, so the daemon trusts none of its packets.
 */
#pragma once

#include "runtime/base/wire.h"

#define PULLER_PROGRAM "paddock-puller"
#define PULLER_PACKET_MAX (128 * KIB)

enum puller_fd {
    PULLER_FD_CONNECTION = 3,
    PULLER_FD_NETWORK,     /* sealed JSON: {trust, proxy?, no_proxy?}, as the gateway has it */
    PULLER_FD_SPOOL,       /* an empty file without a name */
    PULLER_FD_CREDENTIALS, /* the operator's file in Docker's format; empty if there is none */
    PULLER_FD_COUNT
};

/* A packet's first byte. PULLER_ERROR may take the place of any answer. */
enum puller_packet {
    /*
     * JSON: {"reference", "credentials"?, "private": [registries], "pins": {name: address},
     * "plain": [registries]}, where reach.h explains the last three. -> MANIFEST
     */
    PULLER_REGISTRY,
    PULLER_ARCHIVE, /* u64 max_bytes. DATA follows, and then END. -> MANIFEST */
    /*
     * u32 layer, and the descriptor to write it to. -> END, with a socket on which PROGRESS comes
     * and then END. Closing that gives the layer up.
     */
    PULLER_FETCH,

    PULLER_DATA,
    PULLER_MANIFEST, /* what oci_manifest_to_json() gives */
    PULLER_PROGRESS, /* u64 bytes so far */
    PULLER_END,
    PULLER_ERROR, /* an err */
};
