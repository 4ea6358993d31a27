/* The TCP ports that something in the sandbox listens on. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>

union ports_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/*
 * Adds the listeners in a table such as /proc/net/tcp to the `*count` that `ports` has, in order.
 * If there are more than `max`, it keeps the lowest.
 */
void ports_add_listening(FILE *table, uint16_t *ports, uint32_t *count, uint32_t max);

/* These two read the kernel's tables. Each look walks all the host's connections. */
void ports_list(uint16_t *ports, uint32_t *count, uint32_t max);
bool ports_find(uint16_t port, union ports_address *out_address);
