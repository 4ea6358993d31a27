/*
 * Archived sandboxes: their files are one object in the operator's folder or bucket, and the rest
 * of them stays here.
 *
 * Archiving and restoring run in the background, and go on when a call stops waiting. An object's
 * key is recorded before it is written, and the object is deleted once no sandbox has that key. So
 * nothing is left behind by a crash, and nothing that another Paddock wrote is ever deleted.
 *
 * Whatever takes a `struct err` runs on a fiber.
 */
#pragma once

#include "runtime/sandbox/sandbox.h"

/* jobs.c */

/* Stops it first. At the deadline it succeeds with the sandbox still stopped. */
int sandbox_archive(struct sandbox *sandbox, int64_t deadline_ms, struct err *err);
/* For its timer: starts archiving a stopped one. */
int archive_begin(struct sandbox *sandbox, struct err *err);
/* When its timer may next try that, on the monotonic clock. INT64_MAX while it can't. */
int64_t archive_next_try_ms(const struct sandbox *sandbox);

/* Restores it, if need be. It may be archived again during the caller's next wait. */
int archive_await_files(struct sandbox *sandbox, int64_t deadline_ms, struct err *err);
bool archive_has_files(const struct sandbox *sandbox);

/* Gives up archiving, since the files are about to change; and with `restoring`, that too. */
void archive_interrupt(struct sandbox *sandbox, bool restoring);

/*
 * Restores a new sandbox that was given an object's key and no hash. `out_description` is what the
 * object says: {"sandbox": arguments of sandbox_create, "machine"?}. It is untrusted.
 */
int archive_import(struct sandbox *sandbox, json_t **out_description, struct err *err);

void archive_add_warnings(const struct sandbox *sandbox, json_t *warnings);

/* moves.c */

/* Under the lock of an archived one: removes whatever it has on this host's storage. */
int archive_clear_files(struct sandbox *sandbox, struct err *err);

/* objects.c */

/* Once the sandboxes' records are loaded. */
int archive_start(struct runtime *runtime, struct err *err);
/* Says that some object may no longer be needed. */
void archive_collect(struct runtime *runtime);

/* For an archived one that changes runners: makes its object ours to delete, or no longer so. */
int archive_adopt(const struct sandbox *sandbox, struct err *err);
int archive_disown(const struct sandbox *sandbox, struct err *err);

/* Where the objects are, for messages. */
struct archive_place {
    char text[512];
};
struct archive_place archive_place(const struct runtime *runtime);

/* What archive_import() will give, from the object's head alone: so no hash has been checked. */
int archive_peek(struct runtime *runtime, const struct object_key *key, json_t **out_description,
                 struct err *err);

/* All objects, whoever wrote them: appends each struct object_entry. */
int archive_list(struct runtime *runtime, struct buf *out_entries, struct err *err);
