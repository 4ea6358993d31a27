/* Chooses the runner for a new sandbox, from the offers of all. */
#pragma once

#include "mcp-server/front/client.h"

/* What is to be created. All are optional. */
struct wish {
    const json_t *arguments;         /* of sandbox_create, as the client gave them */
    json_t *key;                     /* its request key */
    const struct request_id *ticket; /* if the client may have sent it before */
};

struct placement {
    struct runner *runner; /* a reference */
    /* What the owner has on the others. */
    json_int_t running;
    json_int_t stored;
};

/*
 * On a fiber. If none has room it fails, unless `is_optional` says that the call may well create
 * nothing. `bound` is NULL, or the only runner that can do it.
 */
int placement_choose(const struct client *client, const struct wish *wish, struct runner *bound,
                     bool is_optional, struct placement *out_placement, struct err *err);
