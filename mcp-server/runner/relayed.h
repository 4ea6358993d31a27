/* A runner's side of a connection that a front relays: see mcp-server/front/protocol.h. */
#pragma once

#include "mcp-server/access/caller.h"
#include "mcp-server/front/protocol.h"
#include "mcp-server/tools/call.h"

/* A new reference to the record that the caller works under here. */
int relayed_accept(const struct runtime *runtime, json_t *vouched, json_t **out_record,
                   struct err *err);

/* For the next call or stream. Accepts NULL. */
void relayed_set_terms(struct caller *caller, json_t *terms);
/* Takes `value`. It does nothing for a caller that isn't relayed. */
void relayed_note(struct caller *caller, const char *key, json_t *value);
json_t *relayed_take_note(struct caller *caller);

/*
 * The caller's sandbox of that id or name, held, or NULL if it exists nowhere. In a cluster, it
 * fails if the sandbox may be on another runner.
 */
int call_locate(const struct call *call, const char *name, struct sandbox **out_sandbox,
                struct err *err);
/* After a failure: if its sandbox began to leave before it had any effect, the front is to follow.
 */
void call_report_departure(const struct call *call, const struct err *failure);
/* Whether the front has looked for it on all other runners, if there is a front. */
bool call_has_looked(const struct call *call, const char *name);

/* A new {"names", "count"} of the owner's sandboxes here. The names are the first `most`. */
json_t *relayed_list_names(const struct runtime *runtime, const char *owner, size_t most);
/* The same for the caller, on all runners. NULL if the front has yet to gather those. */
json_t *call_list_names(const struct call *call);

/* Fails if a workspace has added volumes to a creation that may be on another runner. */
int call_check_volumes_here(const struct call *call, json_t *volumes, struct err *err);
/* Before a creation: fails if this runner is full, or the owner's quota for all runners is. */
int call_check_cluster(const struct call *call, struct err *err);
