/*
 * The shared place: the bucket or folder of the config's `archive`, which all runners of a cluster
 * have in common. Runners never talk to each other. What only one of them may do is settled here,
 * by shared_create().
 *
 * A path is FOLDER/.../NAME, of letters, digits and "._-". Notes are small JSON objects, each with
 * a "version". Large objects go through runtime/archive/client.h, under such a path too.
 *
 * These run on fibers. A place that is out of reach gives ERR_UNAVAILABLE, within seconds.
 */
#pragma once

#include "runtime/sandbox/runtime.h"

/* `out_note` is NULL if there is none. */
int shared_get(struct runtime *runtime, const char *path, json_t **out_note, struct err *err);
int shared_put(struct runtime *runtime, const char *path, const json_t *note, struct err *err);
/*
 * Puts it only if there is none. `out_holder` is NULL if the note there is now this one, and is
 * otherwise the one that came first. After a failure either may be so. An equal note counts as
 * this one, so give each claimant's something of its own.
 */
int shared_create(struct runtime *runtime, const char *path, const json_t *note,
                  json_t **out_holder, struct err *err);
/* Deletes it only if it is that very note. Without `only`, whichever it is. Safe to repeat. */
int shared_delete_note(struct runtime *runtime, const char *path, const json_t *only,
                       struct err *err);
/* A note or a large object. Safe to repeat. */
int shared_delete(struct runtime *runtime, const char *path, struct err *err);
/* A new array of the names that are directly in `folder`, those of folders too. */
int shared_list(struct runtime *runtime, const char *folder, json_t **out_names, struct err *err);

/* Fails unless it can be reached, and shared_create() works there. That does this first, once. */
int shared_check(struct runtime *runtime, struct err *err);
/* The same, with a request only if it has yet to pass, or the latest request has failed. */
int shared_check_lately(struct runtime *runtime, struct err *err);
/* Whether it was out of reach just now. For what can as well be done later. */
bool shared_is_down(const struct runtime *runtime);

/* For the daemon's start. */
int shared_start(struct runtime *runtime, struct err *err);

/* An owner, or any other text, as a part of a path. No two texts give the same. */
struct shared_part {
    char text[33];
};
struct shared_part shared_part(const char *text);
