/* Inside this folder: a sandbox's lock, and the steps that its holder may take. */
#pragma once

#include "runtime/sandbox/sandbox.h"

/* instance.c */

/* Returns the sandbox, or NULL if it is deleted or out of reach, or the deadline passed. */
struct sandbox *sandbox_lock(struct sandbox *sandbox, int64_t deadline_ms, struct err *err);
/* For a call that will change its files: restores those first, if it is archived. */
struct sandbox *sandbox_lock_files(struct sandbox *sandbox, struct err *err);
void sandbox_unlock(struct sandbox **sandbox);
/* Holds the lock until the end of the scope: `LOCKED *locked = sandbox_lock(...)`. */
#define LOCKED CLEANUP(sandbox_unlock) struct sandbox
int64_t sandbox_call_deadline(void);

int instance_start(struct sandbox *sandbox, struct err *err);
/* The same for one that has run before. It is left started or, after a failure, stopped. */
int instance_start_again(struct sandbox *sandbox, struct err *err);
/* One from the pool runs already, with `old` as its limits. This gives it its owner's settings. */
int instance_bind(struct sandbox *sandbox, const struct limits *old, struct err *err);
int instance_set_paused(struct sandbox *sandbox, bool paused, struct err *err);
/* Kills it, if there is one. The record goes on saying that it runs, so another must follow. */
int instance_kill(struct sandbox *sandbox, bool before_thaw, struct err *err);
/* Kills it, and records that. */
int instance_end(struct sandbox *sandbox, struct err *err);

/* The record says that one runs, and no link bears that out. */
bool instance_is_lost(const struct sandbox *sandbox);
/* Connects to it again, or ends it. */
int instance_find(struct sandbox *sandbox, struct err *err);

/* creation.c */

/* For one more that runs. */
int creation_check_allowed(struct runtime *runtime, const char *owner, const struct policy *policy,
                           const struct limits *limits, uint64_t more_stored, struct err *err);
/* Fails if it never got its image or its repository. */
int creation_check_complete(const struct sandbox *sandbox, struct err *err);
/* Gets its image, if it has yet to. */
int creation_pull(struct sandbox *sandbox, struct err *err);
/* Adds the trace's first event. Until then the record has what that needs. */
void creation_begin_trace(struct sandbox *sandbox);
/* Clones the repository, if there is one, and sets the state. `result` is the instance's start's.
 */
void creation_finish(struct sandbox *sandbox, int result, struct err *err);

/* memory.c: for one that is paused to disk. */

/* It is left started. After a failure it is as it was, unless its guest may have run. */
int memory_resume(struct sandbox *sandbox, struct err *err);
/* Whether its processes can go on under those. */
int memory_check_limits(const struct sandbox *sandbox, const struct limits *limits,
                        struct err *err);
/* Leaves it stopped. */
int memory_drop(struct sandbox *sandbox, struct err *err);
/* In a new daemon. It is left as it is, unless the last daemon had begun to resume it. */
int memory_recover(struct sandbox *sandbox, struct err *err);

/* lifecycle.c */

int sandbox_delete_locked(struct sandbox *sandbox, struct err *err);
