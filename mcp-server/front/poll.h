/* Puts a question to the runners: see protocol.h. These run on fibers. */
#pragma once

#include "mcp-server/front/runners.h"

struct ballot {
    struct runner *runner;
    /* NULL until it comes, and for good if the runner is lost. It may be a refusal. */
    json_t *answer;

    /* The rest is poll.c's own. */
    struct list link;
    struct poll *poll;
    bool is_settled;
    bool is_counted;
};

/* Start with a zeroed one. It must not move. */
struct poll {
    struct ballot *ballots;
    size_t count;
    /* A runner that wasn't asked, or was lost before it answered; or "". It may be up again. */
    char unheard[sizeof(((struct member *)0)->name)];

    int64_t id;
    bool is_large;
    struct fiber_queue changed;
};

/* Asks all that are up. Takes `question`. A large one waits until the last such poll is freed. */
int poll_start(struct poll *poll, json_t *question, struct err *err);
/* The next that is settled, or NULL at the deadline or after the last. */
struct ballot *poll_next(struct poll *poll, int64_t deadline_ms);
/* Later answers are dropped. */
void poll_free(struct poll *poll);
#define OWNED_POLL CLEANUP(poll_free) struct poll

/* Asks one, and fails if it refuses. Takes `question`. */
int poll_one(struct runner *runner, json_t *question, int64_t deadline_ms, json_t **out_answer,
             struct err *err);

/* For a runner's keeper. It aborts the runner's lines before it disconnects. */
int poll_connect(struct runner *runner, struct err *err);
void poll_await_loss(struct runner *runner, int64_t deadline_ms);
void poll_disconnect(struct runner *runner);
