/* Where the host's package managers get their packages, for a policy's `package_mirrors`. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/config/paths.h"

/*
 * Fills `config->mirrors`, if any of its policies wants them. A manager is asked only if its answer
 * in the state folder is out of date. One that is absent, fails or hangs is passed over.
 */
int mirrors_find(struct config *config, const struct paths *paths, struct err *err);
