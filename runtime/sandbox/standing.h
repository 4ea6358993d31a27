/*
 * A standing says whose policy applies: the user, its groups, and what it chose with --policy. A
 * connection has one, and a sandbox keeps its creator's, so that both follow a change of the
 * config.
 *
 *     {"uid", "groups": [gids], "operator", "choice"?: a policy's name, "document"?: that policy}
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

/* Appends how the operator can widen it: `command` is such as "allow example.org". */
void standing_explain_fix(struct buf *out, const struct config *config, const json_t *standing,
                          const char *command);
