/* Takes a call or a stream to the runner that it is for, and on to another if that one declines. */
#pragma once

#include "mcp-server/front/placement.h"

enum aim {
    AIM_ANY,     /* any runner will do. `name` keeps those with the same one together. */
    AIM_RUNNER,  /* `runner`, and no other */
    AIM_SANDBOX, /* where the sandbox `name` is, or with NULL the default one */
    AIM_TRACE,   /* the same, or where it was */
    AIM_NEW,     /* where there is room for `wish`, or where the sandbox `name` is or was */
};

enum attempt {
    ATTEMPT_ANSWERED,
    ATTEMPT_UNSENT,  /* the runner was out of reach, and knows nothing of it */
    ATTEMPT_LOST,    /* it may have taken effect */
    ATTEMPT_REFUSED, /* there is no use in trying on */
};

struct errand {
    struct client *client;
    enum aim aim;
    const char *name;
    struct runner *runner;
    struct wish wish;
    bool is_repeatable; /* on the same runner, if its answer is lost */
    bool is_harmless;   /* even on another */

    /*
     * Tries one runner, and keeps its answer in place of any earlier one. `out_note` is the note
     * that came with it, if any did. `err` is set unless it was answered.
     */
    enum attempt (*attempt)(struct errand *errand, struct runner *runner, json_t *terms,
                            json_t **out_note, struct err *err);
};

/* On a fiber. After 0, the latest answer is the one for the client. */
int errand_run(struct errand *errand, struct err *err);

/* The member of a client's `object` if it can be a sandbox's id or name, or else NULL. */
const char *errand_name_in(const json_t *object, const char *key);
/* Aims it as those arguments of sandbox_create ask. */
void errand_aim_at_creation(struct errand *errand, const json_t *arguments);
