/*
 * A standing says whose policy applies: a local user's or a token's, and what it chose with
 * --policy. A connection has one, and a sandbox keeps its creator's, so that both follow a change
 * of the config.
 *
 *     a user's    {"uid", "groups": [gids], "operator"}
 *     a token's   {"bound": a policy's name, or "" for the default one, "operator"}
 *     and either  {"choice"?: a policy's name, "document"?: that policy}
 */
#pragma once

#include "runtime/config/config.h"

/* `out_layers` is optional: the network rules, as access_new() takes them. */
int standing_resolve(const struct config *config, const json_t *standing, struct policy *out_policy,
                     json_t **out_layers, struct err *err);

/* Whether the holder of `standing` may look at, stop and delete what was made under `other`. */
bool standing_oversees(const json_t *standing, const json_t *other);
/* Whether it may also work in there, which must not let it reach more than it could anyway. */
bool standing_includes(const json_t *standing, const json_t *other);

/* The name of the policy that a token is bound to. NULL for a user's standing. */
const char *standing_bound(const struct config *config, const json_t *standing);

/* What binds an owner's policy can change: its groups, or the token that it uses. */
bool standing_follows(const json_t *standing, const json_t *present);
/* A copy of `standing` that does. */
json_t *standing_follow(json_t *standing, const json_t *present);

/* Appends how the operator can widen it: `command` is such as "allow example.org". */
void standing_explain_fix(struct buf *out, const struct config *config, const json_t *standing,
                          const char *command);
