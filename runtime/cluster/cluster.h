/*
 * A runner's part in a cluster: names that are unique on all runners, and sandboxes that leave one
 * runner for another. On a single machine, each of these does nothing, or what the registry does.
 *
 * Whatever takes a `struct err` runs on a fiber.
 */
#pragma once

#include "runtime/sandbox/sandbox.h"

static inline bool cluster_is_joined(const struct runtime *runtime)
{
    return runtime->config.cluster.is_joined;
}

/* It takes no more sandboxes, and is handing its own over. */
bool cluster_is_draining(const struct runtime *runtime);

/* Says that some runner may have handed sandboxes over. It takes its share in the background. */
void cluster_gather(struct runtime *runtime);

/*
 * As registry_find(), but it gives a reference, and first waits for one that is leaving: that is
 * then NULL, or ERR_UNAVAILABLE at the deadline.
 */
int cluster_find(struct runtime *runtime, const char *owner, const char *id_or_name,
                 int64_t deadline_ms, struct sandbox **out_sandbox, struct err *err);

/*
 * For one that no runner has owned up to: asks the shared place. It gives a reference if the
 * sandbox had been handed over, and is now this runner's; NULL if nothing there knows of it;
 * ERR_CONFLICT if another runner has it, whom the message names; or ERR_UNAVAILABLE.
 */
int cluster_fetch(struct runtime *runtime, const char *owner, const char *id_or_name,
                  struct sandbox **out_sandbox, struct err *err);
