/*
 * A sandbox: its record, which lasts, and its present instance, if it has one.
 *
 * Whoever waits while using a sandbox holds a reference, and may find it `deleted` afterwards. The
 * operations of its lifecycle take its lock, so they run one at a time.
 */
#pragma once

#include "runtime/archiver/protocol.h"
#include "runtime/base/progress.h"
#include "runtime/sandbox/init_link.h"
#include "runtime/sandbox/isolation.h"
#include "runtime/sandbox/layers_bundle.h"
#include "runtime/sandbox/machine.h"
#include "runtime/sandbox/runtime.h"
#include "runtime/sandbox/vm.h"
#include "runtime/sandbox/workspace.h"

#define SANDBOX_OWNER_MAX 63
#define SANDBOX_NAME_MAX 63
#define SANDBOX_ENV_MAX_BYTES (256 * KIB) /* as JSON */
#define SANDBOX_WORKDIR "/workspace"

enum sandbox_state {
    SANDBOX_CREATING, /* its instance is being made, the first or a later one */
    SANDBOX_STARTED,
    SANDBOX_PAUSED,
    SANDBOX_STOPPED,
    SANDBOX_ARCHIVED, /* its files are elsewhere: see runtime/archive/archive.h */
    SANDBOX_ERROR,    /* its creation failed. Waking it tries again. */
};

/* What the owner chooses, and may change. */
struct sandbox_settings {
    struct limits limits;
    double auto_stop_minutes;
    double auto_archive_minutes;
    double auto_delete_minutes;
    double ttl_minutes;
    bool undo;                  /* each step gets a checkpoint */
    bool record;                /* the gateway keeps its HTTP responses, for replay */
    struct sandbox_id playback; /* whose recording takes the network's place; "" for none */
    json_t *labels;             /* an object of strings */
    json_t *allow;              /* rules that narrow the policy's; NULL for all that it allows */
    json_t *secrets;            /* their names; may be NULL */
};

/* For a copy that is to last, and at its end. */
void sandbox_settings_hold(struct sandbox_settings *settings);
void sandbox_settings_release(struct sandbox_settings *settings);

/* Where an archived sandbox's files are. All zero in any other state. */
struct sandbox_archive {
    struct object_key key;
    char hash[BUNDLE_HASH_TEXT_SIZE]; /* as read back; "" if the object is another sandbox's */
    uint64_t size_bytes;
    uint64_t files_bytes; /* the room that unpacking needs */
};

struct sandbox {
    /* The record. */
    struct sandbox_id id;
    char owner[SANDBOX_OWNER_MAX + 1];
    char name[SANDBOX_NAME_MAX + 1];
    struct request_id created_by;
    int64_t created_us;                /* since the epoch; no two are the same */
    int64_t record_key;                /* such a time too, from before that if it was made ahead */
    json_t *machine;                   /* see machine.h */
    const struct isolation *isolation; /* the machine's */
    struct sandbox_settings settings;
    json_t *env;
    json_t *standing;               /* its creator's: see standing.h */
    json_t *clone;                  /* {repo, ref}, until that is done */
    struct sandbox_volume *volumes; /* see runtime/catalog/volumes.h */
    size_t volume_count;
    enum sandbox_state state;
    uint32_t instance;           /* the number of the latest */
    struct image_id first_image; /* the host's, as the first instance found it */
    struct image_id image;       /* the latest instance's */
    char boot_id[40];            /* the host's, when that started */
    bool ephemeral;              /* it lasts only as long as one connection */
    bool unclean;                /* the host once went down while it ran */
    int64_t stopped_ms;          /* since the epoch, as is the next */
    int64_t restored_ms;
    struct sandbox_archive archive;
    struct sandbox_workspace workspace;
    struct sandbox_vm vm;

    struct runtime *runtime;
    struct list link;
    struct list living_link;
    unsigned holders;
    bool deleted;
    bool is_leaving;           /* for another runner: once it has stopped, nothing starts it */
    bool has_left;             /* so it is `deleted` only here */
    bool has_leftovers;        /* it is archived, and yet has files here */
    bool is_unclaimed;         /* it is in the pool */
    bool warm;                 /* it came from there */
    bool doubts_services;      /* it is a template's last start in its build */
    struct limits warm_limits; /* what it had there */
    struct err *failure;       /* with SANDBOX_ERROR */
    struct fiber_lock lock;
    struct fiber *fetcher;            /* the fiber that holds the lock for a pull or a clone */
    char progress[PROGRESS_TEXT_MAX]; /* of that; or "" */
    bool fetch_unwanted;
    uint32_t naps;              /* how often it has paused or stopped */
    struct fiber_queue changed; /* woken for that, and when it is deleted */
    struct services *services;  /* its instance's, if it has any */
    struct denials *denials;
    struct history *history;
    struct trace *trace;
    struct pin *origin;     /* what it starts from, until it has those files */
    json_t *lineage;        /* the spec's, until the trace has it */
    struct init_link *init; /* while it is started or paused */

    /* runtime/archive/ */
    struct sandbox_archiving {
        struct archive_job *job;
        char *failure;    /* the latest job's */
        json_t *warnings; /* the latest restore's */
        int64_t backoff_ms;
        int64_t retry_ms;
    } archiving;

    /* watch.c */
    struct sandbox_watch {
        uv_timer_t timer;
        bool looking;
        unsigned calls; /* under way */
        unsigned begun_calls;
        bool has_residents; /* its instance has had a resident job */
        int64_t active_ms;
        int64_t sampled_ms;
        uint64_t cpu_us;
        bool had_jobs;
        bool is_empty; /* it had no process at the last sample, and has had no job since */
        int64_t disk_interval_ms;
        bool disk_stale;
        bool disk_unknown; /* this daemon has yet to measure it */
        unsigned disk_failures;
        unsigned disk_kills; /* since it was last within its limit */
        int64_t disk_measured_ms;
        uint64_t disk_bytes;
        uint64_t volumes_excess_bytes;
    } watch;
};

/* registry.c */

/* What a sandbox has unless its owner or the policy says otherwise. */
extern const struct sandbox_settings sandbox_default_settings;

const char *sandbox_state_name(enum sandbox_state state);

/* It is paused, and has no instance. */
static inline bool sandbox_is_on_disk(const struct sandbox *sandbox)
{
    return sandbox->state == SANDBOX_PAUSED && sandbox->vm.image;
}

static inline bool sandbox_is_running(const struct sandbox *sandbox)
{
    return !sandbox_is_on_disk(sandbox) && sandbox->state != SANDBOX_STOPPED &&
           sandbox->state != SANDBOX_ARCHIVED && sandbox->state != SANDBOX_ERROR;
}

struct sandbox *sandbox_new(struct runtime *runtime);
struct sandbox *sandbox_hold(struct sandbox *sandbox);
void sandbox_release(struct sandbox **sandbox);
#define OWNED_SANDBOX CLEANUP(sandbox_release) struct sandbox

/* Starts a fiber whose context is a reference to the sandbox, which it must release. */
int sandbox_start_fiber(struct sandbox *sandbox, fiber_main *function, struct err *err);

/* Since the epoch, and later than any before. */
int64_t registry_next_time_us(struct runtime *runtime);
/* The registry has a reference of its own. */
int registry_add(struct sandbox *sandbox, struct err *err);
void registry_remove(struct sandbox *sandbox);

/* These return a borrowed sandbox, or NULL. Nobody finds another owner's. */
struct sandbox *registry_find(struct runtime *runtime, const char *owner, const char *id_or_name);
struct sandbox *registry_find_created_by(struct runtime *runtime, const char *owner,
                                         const struct request_id *request);
/* Whoever its owner is. */
struct sandbox *registry_find_id(struct runtime *runtime, const struct sandbox_id *id);
/* Whether it exists, is the owner's, and has all of `labels`, which may be NULL. */
bool sandbox_matches(const struct sandbox *sandbox, const char *owner, json_t *labels);

/* The sandboxes that there are now, held, for a walk that waits. */
struct sandbox_list {
    struct sandbox **items;
    size_t count;
};
int registry_snapshot(struct runtime *runtime, struct sandbox_list *out_list, struct err *err);
void sandbox_list_free(struct sandbox_list *list);
#define OWNED_SANDBOX_LIST CLEANUP(sandbox_list_free) struct sandbox_list

/* holdings.c */

struct sandbox_holdings {
    uint64_t sandboxes;
    uint64_t running;
    uint64_t entries; /* snapshots and volumes */
};

/* Whoever their owners are. */
uint64_t sandbox_count_running(const struct runtime *runtime);
struct sandbox_holdings sandbox_count_holdings(struct runtime *runtime, const char *owner);
int sandbox_check_holdings(const struct sandbox_holdings *held, const struct policy *policy,
                           uint64_t more_stored, uint64_t more_running, struct err *err);

/* record.c */

/* A new object; and a reference to a sandbox that is in no registry, and has no `record_key`. */
json_t *record_encode(const struct sandbox *sandbox);
int record_decode(struct runtime *runtime, const json_t *record, struct sandbox **out_sandbox,
                  struct err *err);

int record_save(const struct sandbox *sandbox, struct err *err);
/*
 * For an instance that is about to run. The first waits for no disk: a crash of the host within
 * milliseconds loses the sandbox, as it loses the last seconds of any that runs.
 */
int record_save_start(const struct sandbox *sandbox, struct err *err);
/* Makes the record a tombstone, named by `record_key`, which says that its files are to go. */
int record_bury(const struct sandbox *sandbox, struct err *err);
int record_forget(struct runtime *runtime, int64_t tombstone, struct err *err);
/*
 * Fills the registry. A sandbox that was running is SANDBOX_STARTED or _PAUSED, without `init`. A
 * tombstone comes back as an ephemeral one, which recovery deletes.
 */
int record_load_all(struct runtime *runtime, struct err *err);

/* creation.c */

struct sandbox_spec {
    const char *owner;
    const struct policy *policy;
    const char *name; /* NULL to use its id */
    struct request_id request;
    bool ephemeral;
    json_t *machine; /* NULL for the host image */
    struct sandbox_settings settings;
    json_t *env;
    json_t *standing;
    json_t *clone;
    const json_t *volumes;        /* optional: a request, as in runtime/catalog/volumes.h */
    struct pin *origin;           /* optional: its first files. The sandbox may take the pin. */
    struct memory_image *memory;  /* optional: what goes on running on those */
    struct image_id first_image;  /* what those were written on */
    json_t *lineage;              /* whose those are, as members of the trace's first event */
    json_t *workspace;            /* optional: its project, as in workspace.h */
    bool is_fresh;                /* it has yet to get that */
    const char *workspace_digest; /* optional: what `origin` has of it */
};

/* Returns at once, with a reference to a sandbox that is being created. */
int sandbox_create(struct runtime *runtime, const struct sandbox_spec *spec,
                   struct sandbox **out_sandbox, struct err *err);
/* One that is archived from the start, in an object that is not its own to delete. */
int sandbox_create_archived(struct runtime *runtime, const struct sandbox_spec *spec,
                            const struct object_key *key, struct sandbox **out_sandbox,
                            struct err *err);
/* Waits for sandbox_create(), until the deadline. If it failed, deletes the sandbox and says why.
 */
int sandbox_await_creation(struct sandbox *sandbox, int64_t deadline_ms, struct err *err);
/* For a snapshot or a fork: its files as they are now, once its creation is complete. */
int sandbox_pin_files(struct sandbox *sandbox, struct pin *out_pin, struct err *err);

/* Whether the owner may keep that many more sandboxes, snapshots or volumes, and run that many. */
int sandbox_check_quota(struct runtime *runtime, const char *owner, const struct policy *policy,
                        uint64_t more_stored, uint64_t more_running, struct err *err);

/* unclaimed.c: for the pool. sandbox_create() makes such a sandbox an ordinary one. */

/* NULL if memory ran out. */
struct sandbox *unclaimed_new(struct runtime *runtime, json_t *machine,
                              const struct limits *limits);
/* `origin` is optional. */
int unclaimed_start(struct sandbox *sandbox, const struct pin *origin, struct err *err);
/* Takes the reference. It doesn't wait. */
void unclaimed_discard(struct sandbox *sandbox);

/* lifecycle.c */

/* Fails with ERR_UNAVAILABLE once it has stopped in order to leave for another runner. */
int sandbox_check_staying(const struct sandbox *sandbox, struct err *err);
/* Waits until the operations that are under way, or queued, have ended. */
int sandbox_await_turn(struct sandbox *sandbox, int64_t deadline_ms, struct err *err);
/* Whether the policy lets it run. It may date from a more generous one, or another connection's. */
int sandbox_check_runnable(const struct sandbox *sandbox, const struct policy *policy,
                           struct err *err);
/* Leaves it started. `out_restarted` is set if that took a new instance, and otherwise left. */
int sandbox_wake(struct sandbox *sandbox, const struct policy *policy, bool *out_restarted,
                 struct err *err);
int sandbox_pause(struct sandbox *sandbox, struct err *err);
int sandbox_stop(struct sandbox *sandbox, struct err *err);
/* The same, but one that is paused to disk by its turn keeps its memory. */
int sandbox_stop_running(struct sandbox *sandbox, struct err *err);
/* The same as the first, where its processes may take that long to end by themselves. */
int sandbox_stop_within(struct sandbox *sandbox, uint32_t grace_ms, struct err *err);
int sandbox_delete(struct sandbox *sandbox, struct err *err);

/* The same, only if `test` still holds once it is this operation's turn. */
typedef bool sandbox_test(const struct sandbox *sandbox);
int sandbox_stop_if(struct sandbox *sandbox, sandbox_test *test, struct err *err);
int sandbox_delete_if(struct sandbox *sandbox, sandbox_test *test, struct err *err);

/* `change` is called when it is this operation's turn, on a copy of the settings that holds
 * nothing. */
typedef int sandbox_change(struct sandbox_settings *settings, void *context, struct err *err);
int sandbox_update(struct sandbox *sandbox, sandbox_change *change, void *context, struct err *err);

/* What its processes use now. */
int sandbox_measure_memory(struct sandbox *sandbox, uint64_t *out_bytes, struct err *err);

/* Takes from `standing` what binds a policy to its owner now: see standing_follow(). */
int sandbox_follow(struct sandbox *sandbox, const json_t *standing, struct err *err);

/* After a restart of the daemon: finds the instance again, or notes that it is gone. */
int sandbox_recover(struct sandbox *sandbox, struct err *err);

/* memory.c: only for a VM. */

/* As sandbox_pin_files(), with its memory at the same instant. See memory_save_begin(). */
int sandbox_pin_memory(struct sandbox *sandbox, const struct policy *policy, bool is_lasting,
                       struct pin *out_files, struct memory_image **out_image, struct err *err);
/* Saves its memory and ends its instance. sandbox_wake() goes on from there. */
int sandbox_pause_to_disk(struct sandbox *sandbox, const struct policy *policy, struct err *err);

/* watch.c: the timers, and the disk limit where the kernel doesn't enforce it. */

/* After any change of state or settings. */
void watch_schedule(struct sandbox *sandbox);
/* A call keeps the sandbox awake, and its end counts as activity. */
void watch_call_begin(struct sandbox *sandbox);
void watch_call_end(struct sandbox *sandbox);
/* For traffic, which wakes nothing by itself. */
void watch_note_activity(struct sandbox *sandbox);
/* It is about to be used, which need not count as activity. */
void watch_wake(struct sandbox *sandbox);
/* Whether a watched sandbox is over its disk limit. It may measure again. */
bool watch_is_over_disk(struct sandbox *sandbox);
