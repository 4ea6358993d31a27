/* A client that connects is likely to ask for a sandbox. */
#pragma once

#include "mcp-server/tools/call.h"

/* Tells the pool to expect one of the kind that the caller's policy has as its default. */
void prewarm_for(struct runtime *runtime, struct caller *caller);
