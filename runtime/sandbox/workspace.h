/*
 * A sandbox that has a copy of a user's project. The daemon knows that project only by its key, and
 * never sees it: docs/local-socket.md says who does. Whatever takes a `struct err` runs on a
 * fiber.
 */
#pragma once

#include "runtime/json/json.h"
#include "runtime/loop/fiber.h"
#include "runtime/sandbox/news.h"

#define WORKSPACE_KEY_LENGTH 32
#define WORKSPACE_DIGEST_MAX 64

struct sandbox;

struct sandbox_workspace {
    /* The record. */
    json_t *project; /* {key, path, left_out, left_out_count, toolchains}; NULL if it has none */
    bool is_fresh;   /* it has yet to get the project, and nothing may run in it */
    uint32_t spared_instance; /* in which a timer found work that isn't applied; or 0 */

    char digest[WORKSPACE_DIGEST_MAX + 1]; /* of what it has of the project; "" if unknown */
    struct fiber_lock lock;                /* held by a stream. It is taken before the sandbox's. */

    struct news news;
    bool is_known_stale; /* a call has failed, since the user's edits couldn't be pulled */
};

/* "" if it has none. */
const char *workspace_key(const struct sandbox *sandbox);
/* Fails while it has yet to get its project. */
int workspace_check_ready(const struct sandbox *sandbox, struct err *err);

/* With its lock: makes a fresh one's files step 0, and its project's base if that is news. */
int workspace_end_import(struct sandbox *sandbox, const char *digest, bool has_changed,
                         struct err *err);

/* Fails with ERR_CONFLICT, naming some, if it has work that the user doesn't. It has to be started.
 */
int workspace_check_applied(struct sandbox *sandbox, struct err *err);

/* Whether timers leave it alone: until it has been used, and has stopped again. */
bool workspace_is_spared(const struct sandbox *sandbox);
/* For a timer: deletes it, or stops it if it has such work or that can't be told. */
int workspace_expire(struct sandbox *sandbox, struct err *err);
