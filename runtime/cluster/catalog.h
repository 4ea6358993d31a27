/*
 * In a cluster, snapshots, templates, and the images that were built or loaded are in the shared
 * place, and a runner's catalog is a cache of that. On a single machine these ask nothing of it.
 */
#pragma once

#include "runtime/catalog/catalog.h"

/*
 * How near this runner is to what sandbox_create would start from: 0 if it has to fetch that, 1 if
 * it has it, and 2 if it has a warm sandbox of it, or its memory. It doesn't wait.
 */
unsigned catalog_nearness(struct runtime *runtime, const char *owner,
                          const json_t *create_arguments);
