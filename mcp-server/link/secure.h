/* What both ends of a link do after the upgrade. */
#pragma once

#include "mcp-server/link/link.h"

/* The front's side of link_accept(). */
int link_connect(struct channel *channel, struct err *err);
