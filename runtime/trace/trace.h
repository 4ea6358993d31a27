/*
 * A sandbox's trace: what was done in it, kept outside it and after its deletion.
 *
 * Adding never fails. An event is written at once if its file is open, and otherwise as soon as
 * that is. Only a call and the creation wait for that, since a reply follows them. Secrets and
 * tokens are hidden in all of it, and what is too long is cut. schemas/trace.json has the events.
 */
#pragma once

#include "runtime/history/history.h"

struct job;

/* events.c. Whatever has `members` takes that object over. */

/* An event's "error". */
json_t *trace_describe_error(const struct err *err);

void trace_add(struct sandbox *sandbox, uint64_t step, const char *kind, json_t *members);
/*
 * On a fiber: the first event, once the first instance has started or failed to. `origin` is taken
 * over: NULL, or the members that say whose files it starts with.
 */
void trace_add_creation(struct sandbox *sandbox, json_t *origin);
/* After sandbox_create's clone. `printed` is the commit, as git says it, or empty. */
void trace_add_clone(struct sandbox *sandbox, struct span printed);
/* Adds its state or its deletion, if that is news. */
void trace_note_state(struct sandbox *sandbox);
/* Its new instance has commands from a memory image, whose ends are to be traced. */
void trace_note_commands(struct sandbox *sandbox);
/* What a sandbox or a link's holder can cause in any amount. The sandbox may be a deleted one. */
void trace_add_traffic(struct runtime *runtime, const struct sandbox_id *id, const char *kind,
                       json_t *members);

/* An event will come soon, and shouldn't have to wait for its file to be opened. */
void trace_prepare(struct sandbox *sandbox);
/*
 * On a fiber. `step` is 0 unless the call is one. `exit` is optional, taken over, and shares the
 * write.
 */
void trace_add_call(struct sandbox *sandbox, uint64_t step, json_t *members, json_t *exit);
/* The same for another of the owner's sandboxes that the call made or deleted. */
void trace_add_call_to(struct runtime *runtime, const char *owner, const struct sandbox_id *id,
                       json_t *members);

/* Why its events don't reach the disk at present, or NULL. */
const char *trace_failure(const struct sandbox *sandbox);

/* commands.c */

/* Gathers a command's output for its `exit` event. The others accept NULL, for want of memory. */
struct trace_output;
struct trace_output *trace_output_new(struct sandbox *sandbox);
void trace_output_feed(struct trace_output *output, struct span out, struct span errors);
/* Frees `output`, and returns the event's members. A negative `exit_code` is left out. */
json_t *trace_output_finish(struct trace_output *output, const char *process, const char *status,
                            int64_t exit_code, bool is_whole);
/* In the background, waits for the command's end and adds that. */
void trace_follow(struct sandbox *sandbox, uint64_t step, const struct job *job);
bool trace_is_following(struct sandbox *sandbox, const struct job *job);

/* changes.c */

/* In the background, adds what differs between two checkpoints. It may take the pins over. */
void trace_add_changes(struct sandbox *sandbox, uint64_t step, struct pin *before,
                       struct pin *after);
/* For when room is short: merges the steps that wait for that, which frees the pins between. */
void trace_merge_changes(struct sandbox *sandbox);

/* recovery.c: in a new daemon, on a fiber. */

/* Whether no event has reached the disk. */
bool trace_is_empty(struct sandbox *sandbox);
/* Learns which state was last noted, so that trace_note_state() adds one that is missing. */
int trace_recover_state(struct sandbox *sandbox, struct err *err);
/* The highest step that the trace on the disk has; 0 if there is none. */
int trace_last_step(struct sandbox *sandbox, uint64_t *out_step, struct err *err);

/* reader.c */

struct trace_query {
    const char *cursor; /* from an earlier page; NULL for the start */
    const char *kind;   /* NULL for all. `dropped` events come in any case. */
    size_t max_bytes;   /* an event that alone has more is cut */
};

/* On a fiber: a new object {events, cursor, more, warning?}, once what is under way has come. */
int trace_read(struct runtime *runtime, const struct sandbox_id *id,
               const struct trace_query *query, json_t **out_page, struct err *err);

/* moves.c: for a sandbox that changes runners. These run on fibers. */

/* Puts its files at that path of the shared place. `out_index` says what they are. */
int trace_send(struct sandbox *sandbox, const char *path, json_t **out_index, struct err *err);
/* Once it has left: removes its trace here, or keeps that as a deleted sandbox's. */
void trace_hand_over(struct sandbox *sandbox, bool keeps);
/* Before it has any event here. It replaces what an earlier stay or attempt has left. */
int trace_receive(struct sandbox *sandbox, const char *path, const json_t *index, struct err *err);
void trace_add_arrival(struct sandbox *sandbox);

/* index.c */

struct trace_subject {
    struct sandbox_id id;
    char name[SANDBOX_NAME_MAX + 1];
    json_t *standing; /* borrowed until the fiber next waits */
};

/* On a fiber. Of several that had one name, it finds the one that was deleted last. */
bool trace_find_deleted(struct runtime *runtime, const char *owner, const char *id_or_name,
                        struct trace_subject *out_subject);

/* True also while that isn't known yet. */
bool trace_is_kept(struct runtime *runtime, const struct sandbox_id *id);

/* On a fiber, once the sandboxes' records are loaded. */
int trace_start(struct runtime *runtime, struct err *err);
/* Lets go of `sandbox->trace`, when the sandbox is freed. */
void trace_release(struct sandbox *sandbox);
