/*
 * A pass is a token or a link that some runner has found good. It is checked again every few
 * seconds for as long as a client uses it, and its clients are cut off when it has ended.
 */
#pragma once

#include "mcp-server/front/runners.h"
#include "runtime/loop/stream.h"

struct pass {
    /* These two may be replaced during a wait, but what they were lasts as long as the pass. */
    json_t *credential; /* its record: see mcp-server/access/credentials.h */
    json_t *greeting;
    struct runner *home; /* which last knew it */
    struct list idle;    /* sessions.c */

    /* The rest is passes.c's own. */
    char hash[65];
    json_t *question;
    json_t *proofs; /* each different answer to that */
    bool is_one_runners;
    struct list holders;
    struct fiber_lock checking;
    uint64_t check_count; /* of those that have begun */
    bool has_failed;      /* the latest that has ended */
    struct err failure;
    int64_t checked_ms;
    int64_t used_ms;
    struct fiber_queue ended;
};

/* One client's use of a pass. Start with `{.stream = ...}`, which is broken if the pass ends. */
struct pass_holder {
    struct stream *stream;
    struct pass *pass;
    struct list link;
};

/* On a fiber. The error is ERR_DENIED only if the secret is known to be no good. */
int pass_take(struct pass_holder *holder, struct span secret, struct err *err);
/* Safe also after that has failed. */
void pass_put_back(struct pass_holder *holder);

/* On a fiber: asks again now, which also finds its present home. */
int pass_check(struct pass *pass, struct err *err);

static inline const char *pass_owner(const struct pass *pass)
{
    return json_get_string(pass->credential, "owner") ?: "";
}

/* It works only on its home: it is a link, a token for one sandbox, or a code to sign in with. */
bool pass_is_bound(const struct pass *pass);
