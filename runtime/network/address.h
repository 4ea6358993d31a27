/* Addresses and host names, parsed once into types that can be read in only one way. */
#pragma once

#include <netinet/in.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

#define ADDRESS_BITS 128
#define ADDRESS_V4_BITS 96 /* in front of an IPv4 address */

/* IPv4 is held as ::ffff:a.b.c.d, so the two spellings of an address are one value. */
struct address {
    uint8_t bytes[16];
};

struct address_text {
    char text[INET6_ADDRSTRLEN];
};

/* Only the plain forms: four decimal parts, or IPv6 without a zone. Returns -1 for any other. */
int address_parse(const char *text, struct address *out_address);
struct address_text address_format(const struct address *address);
bool address_is_v4(const struct address *address);
bool address_equal(const struct address *a, const struct address *b);

/* Returns -1 for another family. `out_port` is optional. */
int address_from_socket(const struct sockaddr *socket, struct address *out_address,
                        uint16_t *out_port);
/* AF_INET for IPv4. Returns the length. */
socklen_t address_to_socket(const struct address *address, uint16_t port,
                            struct sockaddr_storage *out);

bool address_is_loopback(const struct address *address);
/*
 * Whether it is an ordinary address on the internet: not loopback, private, link-local, shared,
 * reserved, multicast or a cloud's metadata service, and no IPv6 form that leads to one of those.
 */
bool address_is_public(const struct address *address);
/* 0.0.0.0 or ::. */
bool address_is_unspecified(const struct address *address);
/* The IPv4 address that a NAT64, 6to4 or ISATAP address leads to. */
bool address_find_tunnelled(const struct address *address, struct address *out_v4);
/* Whether it, or where it is tunnelled to, was this host's within 1 s. In doubt it is. */
bool address_is_own(const struct address *address);

/* `bits` counts from the start of all 128, so an IPv4 /24 has 120. */
struct subnet {
    struct address first;
    unsigned bits;
};

bool subnet_contains(const struct subnet *subnet, const struct address *address);
bool subnet_includes(const struct subnet *outer, const struct subnet *inner);
bool subnet_overlaps(const struct subnet *a, const struct subnet *b);
/* Whether it stays clear of every range that isn't public. */
bool subnet_is_public(const struct subnet *subnet);

#define HOST_NAME_BYTES 253

/* Lower case, with no dot at the end. It can't be taken for an address in any form. */
struct host_name {
    char text[HOST_NAME_BYTES + 1];
};

/* Takes any case, and one dot at the end. The error says what is wrong with it. */
int host_name_parse(struct span text, struct host_name *out_name, struct err *err);
