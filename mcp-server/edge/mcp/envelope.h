/* What Streamable HTTP must know of a POST, and the rules that tie its fields to its body. */
#pragma once

#include "mcp-server/edge/request.h"
#include "mcp-server/rpc/rpc.h"

#define ENVELOPE_VERSION_FIELD "MCP-Protocol-Version"

/* Start with a zeroed one. */
struct envelope {
    json_t *messages;  /* in outline: an array, also if the body is no batch */
    json_t *open_ids;  /* an array: of its requests, less those that were cancelled */
    json_t *id;        /* of a request that is not in a batch, or NULL */
    bool has_requests; /* and not only notifications */
    bool is_stateless; /* 2026-07-28 */
    bool is_initialize;
    bool has_request_key;
};

void envelope_free(struct envelope *envelope);

/* On failure it has answered, with a JSON-RPC error. The daemon judges all the rest. */
int envelope_read(struct envelope *envelope, struct request *request, struct span body);

/* Appends an error that answers the POST. Takes `data`, which may be NULL. */
void envelope_put_error(const struct envelope *envelope, enum rpc_code code, const char *message,
                        json_t *data, struct buf *out);
/* Answers with one. */
void envelope_refuse(const struct envelope *envelope, struct request *request, unsigned status,
                     enum rpc_code code, const char *message);

/* The status that goes with the daemon's reply. */
unsigned envelope_status(const struct envelope *envelope, struct span reply);
