/* Carries one request to the app, and its answer back. */
#pragma once

#include "mcp-server/edge/preview/fields.h"
#include "mcp-server/edge/preview/lease.h"

/* It always answers, or else closes the connection. */
void relay_serve(struct request *request, struct lease *lease, const struct crossing *crossing);
