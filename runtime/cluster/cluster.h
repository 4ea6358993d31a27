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

/* cluster.c */

/* What else goes with a sandbox that moves, of which runtime/ knows nothing. */
struct cluster_luggage {
    /* A new value, or NULL if memory ran out. It doesn't wait. */
    json_t *(*pack)(struct sandbox *sandbox);
    /* On the runner that takes it, which may do so again after a failure. */
    int (*unpack)(struct sandbox *sandbox, const json_t *luggage, struct err *err);
};

/* Before the daemon confines itself. */
int cluster_open(struct runtime *runtime, struct err *err);
/* Starts the work in the background. */
int cluster_start(struct runtime *runtime, const struct cluster_luggage *luggage, struct err *err);

/* For one that was just deleted: gives up its name. What can't be done now is done later. */
void cluster_note_deletion(struct sandbox *sandbox);
/* Whether it is on its way here or away. Its record and its object are then not ours. */
bool cluster_is_moving(const struct runtime *runtime, const struct sandbox_id *id);

/* On a fiber: the shared place's state, as one of checks_of_host(). */
json_t *cluster_describe(struct runtime *runtime);

/* room.c. None of these waits. */

/* It takes no more sandboxes, and is handing its own over. */
bool cluster_is_draining(const struct runtime *runtime);
/* For so many new sandboxes: ERR_LIMIT if it is full, and ERR_UNAVAILABLE if it is draining. */
int cluster_check_room(struct runtime *runtime, uint64_t more, struct err *err);
/* The same for its own that are to run again, which neither a drain nor a low disk forbids. */
int cluster_check_room_to_wake(const struct runtime *runtime, uint64_t more, struct err *err);
/* From 0 to 1, which is full. */
double cluster_load(const struct runtime *runtime);

/* names.c */

/* Names that are ours while what is to have them is made. Start with a zeroed one. */
struct cluster_claims {
    struct runtime *runtime;
    json_t *locks;
    json_t *notes;
};

/* Whether cluster_claim() has anything to do. */
bool cluster_needs_claims(struct runtime *runtime, const struct sandbox_spec *spec);
/* The names of that sandbox, and of its volumes that are new. */
int cluster_claim(struct runtime *runtime, const struct sandbox_spec *spec,
                  const struct sandbox_id *id, struct cluster_claims *claims, struct err *err);
/* On a fiber: gives up those that nothing has by now. */
void cluster_claims_end(struct cluster_claims *claims);
#define OWNED_CLAIMS CLEANUP(cluster_claims_end) struct cluster_claims

/* On a fiber, for one that was just deleted. What can't be done now is done later. */
void cluster_release_volume(struct runtime *runtime, const char *owner, const char *name);

/* runners.c */

/* For a runner that is gone for good: lets others have the names of its sandboxes and volumes. */
int cluster_forget_runner(struct runtime *runtime, const char *name, struct err *err);

/* finding.c */

/*
 * As registry_find(), but it gives a reference, and first waits for one that is leaving: that is
 * then NULL, or ERR_UNAVAILABLE at the deadline.
 */
int cluster_find(struct runtime *runtime, const char *owner, const char *id_or_name,
                 int64_t deadline_ms, struct sandbox **out_sandbox, struct err *err);

/*
 * For one that no runner has owned up to: asks the shared place. It gives a reference if the
 * sandbox had been handed over, and is now this runner's; NULL if nothing there knows of it;
 * ERR_CONFLICT if another runner has it, whom the message names; or ERR_UNAVAILABLE, as also when
 * it is there for the taking and this runner drains.
 */
int cluster_fetch(struct runtime *runtime, const char *owner, const char *id_or_name,
                  struct sandbox **out_sandbox, struct err *err);

/*
 * The same as registry_snapshot(), with the owner's that are on their way here or away, and may be
 * on no runner's list. Those are archived, and only to be looked at. It doesn't wait.
 */
int cluster_snapshot(struct runtime *runtime, const char *owner, struct sandbox_list *out_list,
                     struct err *err);

/* taking.c */

/* Says that some runner may have handed sandboxes over. It takes its share in the background. */
void cluster_gather(struct runtime *runtime);

/* drain.c */

/* `out_report` is {moved, waiting, kept: [{sandbox, name, owner, reason}]}. */
int cluster_drain(struct runtime *runtime, int64_t deadline_ms, json_t **out_report,
                  struct err *err);
/* Ends the draining state. What nobody has taken comes back, in the background. */
void cluster_undo_drain(struct runtime *runtime);
