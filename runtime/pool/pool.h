/*
 * The pool: sandboxes that are made ahead, with their services up, and handed out once. Until then
 * they have no owner and no network, and no record but a tombstone, so a new daemon sweeps them.
 *
 * It has a shelf for each kind: the spares, which have the default image; the latest version of
 * each template; and each other machine that has been asked for. A shelf has one isolation.
 */
#pragma once

#include "runtime/catalog/catalog.h"

int pool_start(struct runtime *runtime, struct err *err);
/* At a shutdown, on a fiber: discards all, and records what it has learnt of the demand. */
void pool_stop(struct runtime *runtime);

/* None of the following waits. */

/* A reference to a started sandbox that is as good as a new one of `spec`, or NULL. */
struct sandbox *pool_claim(struct runtime *runtime, const struct sandbox_spec *spec);

/*
 * Says that `count` will soon be asked for. `template` is NULL for a machine that has none. Returns
 * what pool_describe() does, or NULL if the pool keeps none of that kind.
 */
json_t *pool_expect(struct runtime *runtime, struct catalog_entry *template, json_t *machine,
                    const struct limits *limits, uint32_t count);

/* Follows the templates, the config and the host. Discards those that have died or are outdated. */
void pool_review(struct runtime *runtime);

/* A new object: {min, max, ready, building, target, failure}. NULL if it has no shelf. */
json_t *pool_describe(const struct runtime *runtime, const struct catalog_entry *template);

/*
 * Whether one is ready for those arguments of sandbox_create, as far as they tell without a policy.
 * It is of `template`, or else of the image with `digest`, which is NULL for the host's.
 */
bool pool_has_ready(const struct runtime *runtime, const struct catalog_entry *template,
                    const char *digest, const json_t *arguments);

struct pool_totals {
    uint64_t spares;
    uint64_t others;
    uint64_t others_memory_bytes;
    /* Of the requests that it has a shelf for. */
    uint64_t warm_claims;
    uint64_t cold_claims;
};
struct pool_totals pool_count(const struct runtime *runtime);
