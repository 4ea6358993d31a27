/* What a client opens other than MCP. */
#pragma once

#include "mcp-server/front/errand.h"
#include "mcp-server/front/line.h"

/* Start with the errand's client and aim. */
struct opening {
    struct errand errand;
    struct line *line;
    json_t *answer; /* which may be a refusal */
};

/* On a fiber: says the client's hello to a runner. */
int opening_run(struct opening *opening, struct err *err);
void opening_free(struct opening *opening);
#define OWNED_OPENING CLEANUP(opening_free) struct opening
