/*
 * Request keys: a changing call that is repeated with its key gets the first result.
 *
 * Results are kept in the store, for a day. A failure is not kept, so it can be tried again, unless
 * its command had started. Should the daemon die between a call's effect and storing its result,
 * the repeat runs under the same request id, by which init or the sandbox's record recognises it.
 */
#pragma once

#include "mcp-server/tools/tools.h"

struct request_keys;

int request_keys_new(struct runtime *runtime, struct request_keys **out_keys, struct err *err);

/* A new array of the latest results of calls on that sandbox, for a runner that takes it over. */
json_t *request_keys_pack(struct request_keys *keys, const struct sandbox_id *sandbox);
/* On a fiber. A key that is known here keeps its result. */
int request_keys_unpack(struct request_keys *keys, const struct sandbox_id *sandbox,
                        const json_t *packed, struct err *err);

/* As tool_run(), once for each key of each owner. It sets the call's id. */
int request_keys_run(struct request_keys *keys, struct span key, const struct tool *tool,
                     struct call *call, json_t **out_result, struct err *err);

/* Whether a call with that key is under way here, or has left its result. */
bool request_keys_know(struct request_keys *keys, const struct caller *caller, struct span key);
