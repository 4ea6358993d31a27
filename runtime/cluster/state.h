/*
 * What the files of this folder share. In the shared place:
 *
 *     runners/HASH    {runner, life}: which state folder is behind a runner's name
 *     names/HASH      {kind, owner, name, sandbox?, runner, life}: who first had it. Never changed.
 *     leaving/ID.N    the offer for a sandbox's Nth move: all of it but its files and its trace
 *     traces/ID.N     that offer's trace
 *     moves/ID/N      {owner, runner, life, token}: who took it; or {owner, deleted}
 *
 * A sandbox stops being a runner's by one write to that runner's ledger, before it is offered. It
 * becomes a runner's only by the creation of moves/ID/N, also if that runner had offered it. Such a
 * note is never deleted. So however late a write arrives or a taker acts, a move has one winner.
 * Each step is in the ledger before it is in the shared place, and is repeated until it is done.
 */
#pragma once

#include "runtime/cluster/cluster.h"
#include "runtime/cluster/shared.h"

#define CLUSTER_NOTE_VERSION 1
#define LEAVING_FOLDER "leaving"

struct cluster {
    char runner[64];
    const struct cluster_luggage *luggage;

    /* The ledger, as the store has it. */
    json_t *self;  /* under "life": {life}, a random text that lasts as long as the state folder */
    json_t *names; /* the notes that may be in names/, by a sandbox's id or a volume's hash */
    /*
     * These two are one table, by id. The first has {owner, move} of those that have moved here,
     * and the second {move, record_key, offer, token?}: with a token we are trying to take it.
     */
    json_t *arrived;
    json_t *moving;

    json_t *offered; /* the ids in `moving` whose offers this daemon has put */
    json_t *locks;
    struct fiber_queue changed; /* a lock is free, or a sandbox no longer leaves */

    bool is_registered;
    bool doubts_names; /* others may have taken ours for a lost runner's */
    bool has_chores;
    bool is_resting; /* nothing was moving, so the next review is far off */
    struct fiber_queue chores_wanted;
    bool may_gather;
    struct fiber_queue gathering_wanted;

    bool is_draining;
    struct fiber_lock drain_lock;
};

struct shared_path {
    char text[128];
};

/* cluster.c */

/* Has what is left undone tried again, in the background. */
void cluster_follow_up(struct runtime *runtime);
/* Sets ERR_UNAVAILABLE's time to retry, and returns -1. */
int cluster_retry_soon(struct err *err);
/* Runs `work` on up to so many fibers at once, and waits for all. It fails if none could start. */
int cluster_work_together(unsigned count, fiber_main *work, void *context, struct err *err);

/* ledger.c */

enum ledger_table {
    LEDGER_SELF,
    LEDGER_NAMES,
    LEDGER_MOVES
};

int ledger_load(struct runtime *runtime, struct err *err);
int ledger_put(struct runtime *runtime, enum ledger_table table, const char *key, json_t *entry,
               struct err *err);
int ledger_delete(struct runtime *runtime, enum ledger_table table, const char *key,
                  struct err *err);

/* A lock on any text. It is taken after a sandbox's. Start with a zeroed one. */
struct key_lock {
    struct cluster *cluster;
    struct shared_path key;
};
int key_lock(struct runtime *runtime, const char *key, struct key_lock *out_lock, struct err *err);
void key_unlock(struct key_lock *lock);
#define KEY_LOCKED CLEANUP(key_unlock) struct key_lock

/* runners.c */

const char *runner_life(const struct runtime *runtime);
/* Before this runner is named in any note. `again` looks whether that still holds. */
int runner_register(struct runtime *runtime, bool again, struct err *err);
/* Whether the runner that a note names has lost its state folder, or was forgotten. */
int runner_is_lost(struct runtime *runtime, const json_t *note, bool *out_is_lost, struct err *err);

/* names.c */

struct shared_path name_path(const char *kind, const char *owner, const char *name);
/* Gives up the name under that key of the ledger, if there is one and nothing has it. */
int name_release(struct runtime *runtime, const char *key, struct err *err);
/* Releases what nothing has, and claims what has no claim. */
int names_review(struct runtime *runtime, struct err *err);

/* finding.c */

struct shared_path offer_path(const char *id, int64_t move);
struct shared_path trace_path(const char *id, int64_t move);
struct shared_path move_path(const char *id, int64_t move);

/* Where a sandbox is. With neither it has never left the runner that made it, or doesn't exist. */
struct whereabouts {
    json_t *offer; /* that nobody has taken */
    json_t *note;  /* of its latest move */
};
void whereabouts_free(struct whereabouts *where);
#define OWNED_WHEREABOUTS CLEANUP(whereabouts_free) struct whereabouts
int whereabouts_find(struct runtime *runtime, const char *id, struct whereabouts *out,
                     struct err *err);
/* Whether the sandbox or volume that `note` says a runner has, is deleted or lost with that. */
int holding_has_ended(struct runtime *runtime, const json_t *note, const char *id,
                      bool *out_has_ended, struct err *err);

/* leaving.c */

/* Whether sandbox_leave() would begin by waiting for it. */
bool sandbox_is_occupied(const struct sandbox *sandbox);
/* Stops it, and hands it over. After a failure it keeps its files, unless it `has_left`. */
int sandbox_leave(struct sandbox *sandbox, int64_t deadline_ms, struct err *err);
/* Under its lock, for one that is in `moving`: takes it out of the registry. */
void sandbox_let_go(struct sandbox *sandbox, bool keeps_trace);
/* Under its id's lock, for one in `moving` that another runner has: forgets all of it. */
int move_forget(struct runtime *runtime, const char *id, struct err *err);
/* Puts the offers that are missing, and forgets those that are taken. */
int offers_review(struct runtime *runtime, struct err *err);

/* taking.c */

/* Afterwards that move is decided, and the sandbox is in the registry if we have won. */
int offer_take(struct runtime *runtime, const char *id, int64_t move, json_t *offer,
               struct err *err);
/* Goes on with those that a failure has left undecided. */
int takings_review(struct runtime *runtime, struct err *err);
/* If it had moved here and is deleted: says so in the shared place. */
int arrival_end(struct runtime *runtime, const char *id, struct err *err);
void gather_main(void *context);
