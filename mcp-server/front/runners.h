/*
 * The runners as this front sees them. Each has a fiber that keeps a link for questions open, and
 * asks for its state every second. One that falls silent is down, which ends all its links: that is
 * why nothing else here needs a time limit.
 */
#pragma once

#include "mcp-server/front/members.h"
#include "runtime/loop/fiber.h"

struct runner {
    struct list link;
    unsigned holders;
    uint64_t serial;
    struct member member;
    bool is_member;

    bool is_up;
    int64_t down_ms;    /* since when it isn't; 0 until it has been tried */
    int64_t asked_ms;   /* when its state was asked for; 0 if it has answered */
    struct err trouble; /* why it is down */
    json_t *state;      /* its latest answer */
    bool differs;       /* in its settings, as has been logged */
    unsigned placing;   /* creations that this front has under way there */

    struct list lines;           /* line.c */
    struct questions *questions; /* poll.c */
};

/* Of struct runner. It may change during any wait. */
extern struct list runners;

members_changed runners_follow;

struct runner *runner_hold(struct runner *runner);
void runner_release(struct runner **runner);
#define OWNED_RUNNER CLEANUP(runner_release) struct runner

static inline bool runner_is_draining(const struct runner *runner)
{
    return json_get_bool(runner->state, "is_draining");
}

/* If its settings are not those of the first runner, appends a sentence that says so. */
bool runner_put_differences(const struct runner *runner, struct buf *out);
/* It is up, but has kept us waiting. */
bool runner_lags(const struct runner *runner);
/* Gives one that has just gone down a moment to come back. Returns whether it is up. */
bool runner_await(struct runner *runner);
/* Always fails. */
int runner_explain_absence(const struct runner *runner, struct err *err);

/* These borrow, and give NULL for none. */
struct runner *runners_find(uint64_t serial);
/* One that is up, and the same for the same `affinity` while it is. It avoids those in trouble. */
struct runner *runners_pick(const char *affinity, const struct runner *but);

/* The name of one that is down, or may be missing from the list; or NULL. */
const char *runners_absent(void);
bool runners_any_draining(void);
/* Why the list may be out of date, or NULL. */
const char *runners_list_trouble(void);

/* Waits until each has been tried once. Returns whether that is so. */
bool runners_await_start(int64_t deadline_ms);
/* Always fails: none is up. */
int runners_explain_none(struct err *err);
