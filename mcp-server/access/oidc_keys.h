/* The keys of the config's OIDC issuer: from `jwks_file`, or else fetched and kept fresh. */
#pragma once

#include "runtime/oidc/jwt.h"
#include "runtime/sandbox/runtime.h"

struct oidc_keys {
    struct runtime *runtime;
    json_t *set;         /* what jwks_parse() gave, or NULL while there has been none */
    unsigned generation; /* it counts the changes of that */
    struct buf trouble;  /* why the latest fetch failed, or empty */

    int64_t due_ms;
    int64_t asked_ms; /* when a token last caused a fetch */
    bool is_fetching;
    unsigned waiters; /* tokens that wait for a fetch */
    struct fiber_queue wanted;
    struct fiber_queue fetched;

    int64_t rested_us; /* when the daemon will have made up for the checks that failed */
    unsigned queued;   /* tokens that wait for that */
    struct fiber_lock turn;
};

int oidc_keys_start(struct oidc_keys *keys, struct runtime *runtime, struct err *err);
/* After the config has changed. */
void oidc_keys_follow_config(struct oidc_keys *keys);

/*
 * On a fiber. Checks the signature of `text`, which has that header. For a key that it doesn't know
 * it may wait for a fetch, and among forgeries for its turn. ERR_UNAVAILABLE says that it can't
 * tell, and all else is ERR_DENIED.
 */
int oidc_keys_verify(struct oidc_keys *keys, struct span text, const json_t *header,
                     struct err *err);
