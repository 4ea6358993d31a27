/* JSON-RPC 2.0: takes a message apart into requests, and puts their replies together. */
#pragma once

#include "runtime/base/id.h"
#include "runtime/json/json.h"

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    /* MCP's own. */
    RPC_HEADER_MISMATCH = -32020,
    RPC_UNSUPPORTED_VERSION = -32022,
};

#define RPC_BATCH_MAX 256
#define RPC_BATCH_RULE "A batch holds 1 to 256 requests."

struct rpc_exchange;

/* A request, or a notification. */
struct rpc_request {
    struct rpc_exchange *exchange;
    size_t index; /* in its batch */
    json_t *id;   /* NULL for a notification */
    const char *method;
    json_t *params; /* an object, or NULL */
};

/* One received message. Its owner embeds it, and frees that in `finish`. */
struct rpc_exchange {
    void (*handle)(struct rpc_request *request);
    /* Once, when every request is dealt with. `reply` is empty if there is none to send. */
    void (*finish)(struct rpc_exchange *exchange, struct span reply);

    json_t *message;
    size_t holders;
    bool is_batch;
    struct buf reply;
};

void rpc_receive(struct rpc_exchange *exchange, struct span message);
/* Instead of that, for a message that was not kept. `id` may be NULL. */
void rpc_refuse(struct rpc_exchange *exchange, json_t *id, enum rpc_code code, const char *why);

/* A handler that answers later copies the request, holds it, and releases it afterwards. */
void rpc_hold(const struct rpc_request *request);
void rpc_release(const struct rpc_request *request);

/* With a whole reply that another server has made for it. */
void rpc_pass_on(const struct rpc_request *request, struct span reply);

/* These take `result` and `data`. A NULL result stands for a lack of memory; `data` is optional. */
void rpc_answer(const struct rpc_request *request, json_t *result);
void rpc_fail(const struct rpc_request *request, enum rpc_code code, json_t *data,
              const char *format, ...) PRINTF_LIKE(4, 5);
