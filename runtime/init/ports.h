/* The TCP ports that something in the sandbox listens on. */
#pragma once

#include <netinet/in.h>
#include <stdio.h>

#include "runtime/init/protocol.h"

union ports_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Adds the listeners in a table such as /proc/net/tcp. If there are too many, the lowest. */
void ports_add_listening(FILE *table, struct init_status *status);

/* These two read the kernel's tables. Each look walks all the host's connections. */
void ports_list(struct init_status *status);
bool ports_find(uint16_t port, union ports_address *out_address);
