/*
 * The daemon's view of this host: its sandboxes, its pool, and what the launcher can give them.
 * It knows nothing of MCP. Whatever here may wait, runs on a fiber.
 */
#pragma once

#include "runtime/config/config.h"
#include "runtime/loop/fiber.h"
#include "runtime/sandbox/launcher_client.h"
#include "runtime/store/store.h"

/* No call waits longer than this, unless it is asked to. Clients give up at 60 s. */
#define RUNTIME_CALL_WAIT_MS 45000

/* What to say while `disk_low` holds. */
#define RUNTIME_DISK_LOW                                                                   \
    "The host's disk, or its storage pool, is almost full. Delete sandboxes, or have the " \
    "operator free some space."

struct sandbox;

struct runtime {
    struct config config;
    struct store *store;
    struct launcher_client *launcher;
    struct launcher_facts facts;
    enum usr_access usr_access; /* as the latest start found it */
    uint64_t host_memory_mb;    /* these two can't be asked for under the daemon's filter */
    unsigned host_cpus;
    bool closing;

    /* registry.c */
    struct list sandboxes; /* oldest first */
    struct list living;    /* all that are in memory: also the pool's, and deleted ones */
    void *by_id;
    void *by_name;
    void *by_request;
    uint64_t registry_changes; /* how often one was added or removed */
    int64_t last_created_us;

    struct list booted; /* booted.c */

    /* memory_image.c */
    struct list memory_images;
    uint64_t saving_bytes; /* the most that the saves under way will write */

    /* egress.c */
    struct gateway_link *gateway;
    json_t *retired_secrets;
    json_t *secrets; /* as the gateway last described them */

    struct archives *archives;
    struct catalog *catalog;
    struct cluster *cluster;
    struct images *images;
    struct pool *pool;
    struct shared *shared;
    struct traces *traces;

    /* upkeep.c */
    struct image_id image; /* empty until the first is built */
    struct fiber_lock image_lock;
    bool image_used;
    bool has_taken_over; /* sandboxes that an earlier daemon left running */
    bool disk_low;
    double memory_share; /* of what all sandboxes may have, how much they use; 0 if unknown */
    int64_t tidied_ms;

    /* disk.c */
    struct fiber_lock flush_lock;
    uint64_t flushes_begun;
    uint64_t flushes_done;
    int64_t removed_ms;    /* when a sandbox's files were last removed */
    struct buf tombstones; /* whose files are gone, unless the host crashes before the next flush */

    /* Work in the background that a shutdown waits for. */
    size_t chores;
    struct fiber_queue chores_done;
};

/* Before the daemon confines itself: takes the launcher's descriptors, and opens the store. */
int runtime_open(struct runtime *runtime, struct err *err);
/* Finds the sandboxes again, sweeps what is left of others, and starts the background work. */
int runtime_start(struct runtime *runtime, struct err *err);
/* Stops every sandbox. Afterwards none can be started. */
int runtime_shut_down(struct runtime *runtime, struct err *err);

/* Takes over `config`. Returns once running sandboxes follow its policies. */
int runtime_reload(struct runtime *runtime, struct config *config, struct err *err);
/* Begins its stop, if it runs with an isolation or with Docker that its policy no longer allows. */
int runtime_stop_if_disallowed(struct sandbox *sandbox, struct err *err);

/* Fails if this host can't run sandboxes, or not now. */
int runtime_check_usable(const struct runtime *runtime, struct err *err);

void runtime_chore_begin(struct runtime *runtime);
void runtime_chore_end(struct runtime *runtime);
/*
 * Whether a chore that has failed is to try again, which is when it lacked room or descriptors.
 * It first waits, longer each time, and holds up no shutdown. Start with `*wait_ms` at 0.
 */
bool runtime_chore_await_retry(struct runtime *runtime, int64_t *wait_ms, const struct err *err);

/* disk.c */

/* The storage is then tidied for a while. */
void runtime_note_removal(struct runtime *runtime);
/* Kills what runs under an id, and removes its files. Until a flush, a crash can bring them back.
 */
int runtime_remove_files(struct runtime *runtime, const struct sandbox_id *id, struct err *err);
/*
 * The same in the background. The next flush then forgets its tombstone.
 * Without one (0), files that it has written are kept: the store may have been lost or put back.
 */
void runtime_discard(struct runtime *runtime, const struct sandbox_id *id, int64_t tombstone);

int runtime_flush(struct runtime *runtime, struct err *err);
/* The storage's `usage` and `measure`: see runtime/storage/storage.h. */
int runtime_disk_used(struct runtime *runtime, const struct sandbox_id *id, uint64_t *out_bytes,
                      struct err *err);
int runtime_disk_measure(struct runtime *runtime, const struct sandbox_id *id, uint64_t *out_bytes,
                         struct err *err);
int runtime_set_disk_limit(struct runtime *runtime, const struct sandbox_id *id,
                           const struct limits *limits, struct err *err);

/* recovery.c */
int recovery_run(struct runtime *runtime, struct err *err);

/* upkeep.c: flushing, watching the host's disk, and keeping the host image fresh. */
int upkeep_start(struct runtime *runtime, struct err *err);
/* The image for new instances. The first call may have to build it. */
int runtime_image(struct runtime *runtime, struct image_id *out_image, struct err *err);
/* `disk_mb`, or next to nothing while the host's own disk is almost full. */
uint64_t runtime_disk_limit_bytes(const struct runtime *runtime, const struct limits *limits);
