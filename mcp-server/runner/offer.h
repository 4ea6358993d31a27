/* What a runner tells a front that looks for a place for a new sandbox. */
#pragma once

#include "mcp-server/access/caller.h"
#include "mcp-server/server.h"

/* The answer to "offer" (mcp-server/front/protocol.h), or NULL without memory. It doesn't wait. */
json_t *offer_make(struct server *server, const struct caller *caller, json_t *question);
