/*
 * Toolchains in the user's home. Each is copied once, with the user's own rights, to a volume that
 * the project's sandboxes get read-only at the same path.
 */
#pragma once

#include "integrations/cli/workspace/link.h"

#define TOOLCHAIN_VOLUME_PREFIX "toolchain-"

struct toolchains;
void toolchains_free(struct toolchains **toolchains);

/* Quick. `named` ends with NULL, and one of those that can't be offered is an error. */
int toolchains_find(const char *project_path, const char *const *named, bool finds_others,
                    struct toolchains **out_toolchains, struct err *err);

/*
 * Copies those that the daemon lacks. Adds to the object `answer`: "volumes", as for
 * sandbox_create; "path", an array of folders for the front of PATH; "env"; and "toolchains", an
 * array of a few words on each. One that can't be copied only adds a sentence to the array
 * "warnings", which it has.
 */
int toolchains_offer(struct toolchains *toolchains, const struct link_target *target,
                     json_t *answer, struct err *err);

/* A new array of the words on those that are not among `had`, an earlier answer's "toolchains". */
json_t *toolchains_list_missing(const struct toolchains *toolchains, const json_t *had);
