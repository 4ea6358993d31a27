/*
 * paddock-fetcher: how it is started, and what the daemon and it say to each other.
 *
 * It gets an OIDC issuer's keys, once, since the daemon can dial nothing. Each side sends one
 * packet of JSON on a SOCK_SEQPACKET socket:
 *
 *     {"issuer", "jwks_url"?} -> what jwks_parse() gives, or {"error": a message}
 */
#pragma once

#include "runtime/base/macros.h"

#define FETCHER_PROGRAM "paddock-fetcher"
#define FETCHER_PACKET_MAX (128 * KIB)
/* For each of its HTTP requests, of which it makes up to three. */
#define FETCHER_REQUEST_SECONDS 8

enum fetcher_fd {
    FETCHER_FD_CONNECTION = 3,
    FETCHER_FD_NETWORK, /* sealed JSON: {trust, proxy?, no_proxy?}, as the gateway has it */
    FETCHER_FD_COUNT
};
