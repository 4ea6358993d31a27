/* The way from a laptop to this machine: `paddock mcp` through ssh, with a tunnel for links. */
#pragma once

#include "integrations/cli/clients/server.h"

/*
 * Makes `server` one that runs the same over ssh at `destination`. It asks this machine's daemon
 * for its port, and so starts it.
 */
int ssh_wrap(struct server *server, const char *destination, struct err *err);
