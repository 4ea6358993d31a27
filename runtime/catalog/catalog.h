/*
 * What an owner keeps beside sandboxes: snapshots and volumes. Each entry is a holder in the
 * storage, with an id of its own: a snapshot holds one frozen tree, and a volume a folder.
 *
 * An entry is recorded before its files are made, and its record goes after they do. Whoever uses
 * one holds a reference. A deleted entry is out of sight at once, and keeps its files until the
 * last reference is gone.
 *
 * Whatever takes a `struct err` runs on a fiber.
 */
#pragma once

#include "runtime/base/progress.h"
#include "runtime/history/history.h"

#define CATALOG_NAME_MAX 63
/* Of the one tree that a snapshot holds, unless it is empty. */
#define SNAPSHOT_SERIAL 1

enum entry_kind {
    ENTRY_SNAPSHOT,
    ENTRY_VOLUME,
    /* These have the members of a snapshot. */
    ENTRY_TEMPLATE, /* see runtime/template/ */
    ENTRY_BASE,     /* see bases.c */
};

enum entry_state {
    ENTRY_MAKING,
    ENTRY_READY,
    ENTRY_DELETING, /* its tombstone is being written */
    ENTRY_DELETED,
};

struct catalog_entry {
    /* The record. */
    struct sandbox_id id;
    enum entry_kind kind;
    enum entry_state state;
    char owner[SANDBOX_OWNER_MAX + 1];
    char name[CATALOG_NAME_MAX + 1];
    int64_t created_ms; /* since the epoch */
    json_t *standing;   /* that of the sandbox that it came from: see standing.h */
    uint64_t disk_mb;   /* a volume's quota; the default for a sandbox made from a snapshot */

    struct {
        uint32_t version;
        uint32_t last_version; /* of its name, as far as it knows: that one may be deleted */
        struct request_id created_by;
        uint32_t serial;
        uint64_t size_bytes; /* at most */
        struct sandbox_id source;
        struct image_id image;
        json_t *machine;
        json_t *env;
        struct memory_image *memory; /* a snapshot's, or NULL */
        json_t *arguments;  /* with that: what its processes had, as sandbox_create takes it */
        json_t *definition; /* a template's */
        char workspace[WORKSPACE_KEY_LENGTH + 1]; /* whose project it has; or "" */
        char digest[WORKSPACE_DIGEST_MAX + 1];    /* a base's */
    } snapshot;

    struct {
        uint64_t saved_mb;      /* the quota in its record; 0 before it has one */
        uint64_t applied_bytes; /* the limit that this daemon last gave the storage */
    } volume;

    /* In a cluster: see runtime/cluster/catalog.h. The first two are in the record. */
    json_t *shared; /* {id, note, source, memory_runner?, memory_bytes?}; NULL if it is only here */
    uint64_t unpacked_bytes; /* the most that its bundle takes */
    bool is_absent;          /* its files are not on this runner */
    bool needs_layer;        /* its image came with a login that other runners lack */
    int64_t used_ms;         /* since the epoch */
    json_t *warnings;        /* of its download; or NULL */
    struct {
        uint64_t step;
        int64_t awaited_until_ms;
    } upload;

    struct runtime *runtime;
    struct list link;
    unsigned holders;
    struct fiber_lock lock; /* held while it is made, changed or deleted */
};

/* How long a caller waits for another runner's files, or for its own to be uploaded. */
struct catalog_wait {
    int64_t deadline_ms;
    const struct progress *progress; /* optional */
};

/* entries.c */

struct catalog {
    struct list entries;
    struct catalog_cache *cache; /* NULL on a single machine */
};

const char *entry_kind_name(enum entry_kind kind);

/* NAME:VERSION, or a volume's name. */
struct entry_label {
    char text[CATALOG_NAME_MAX + sizeof(":4294967295")];
};
struct entry_label entry_label(const struct catalog_entry *entry);

/* Returns a reference to a new one in ENTRY_MAKING, which is deleted if it is released so. */
struct catalog_entry *entry_new(struct runtime *runtime, enum entry_kind kind, const char *owner,
                                const char *name, json_t *standing);
struct catalog_entry *entry_hold(struct catalog_entry *entry);
void entry_release(struct catalog_entry **entry);
#define OWNED_ENTRY CLEANUP(entry_release) struct catalog_entry

/* Whether it is of that kind and owner, and neither half made nor deleted. */
bool entry_is_visible(const struct catalog_entry *entry, enum entry_kind kind, const char *owner);

/* Borrowed, or NULL. Whoever its owner is, and in any state. */
struct catalog_entry *catalog_find_id(struct runtime *runtime, const struct sandbox_id *id);
/* Borrowed, or NULL. `name` is NAME for its latest version, or NAME:VERSION. */
struct catalog_entry *catalog_find_latest(struct runtime *runtime, enum entry_kind kind,
                                          const char *owner, const char *name);
/* How many count against the owner's quota.stored. */
uint64_t catalog_count(struct runtime *runtime, const char *owner);

/* The owner's entries, held, by name and then by version. */
struct entry_list {
    struct catalog_entry **items;
    size_t count;
};
/* `name` is NULL for all, NAME for each of its versions, or NAME:VERSION. */
int catalog_select(struct runtime *runtime, enum entry_kind kind, const char *owner,
                   const char *name, struct entry_list *out_list, struct err *err);
void entry_list_free(struct entry_list *list);
#define OWNED_ENTRY_LIST CLEANUP(entry_list_free) struct entry_list

/* Refuses a volume that a sandbox has. Safe to repeat. */
int entry_delete(struct catalog_entry *entry, struct err *err);
/* The same, but for this runner alone. */
int entry_drop(struct catalog_entry *entry, struct err *err);

/* In a new daemon, after the sandboxes are loaded: removes what is half made or deleted. */
void catalog_sweep(struct runtime *runtime);

/* record.c */

json_t *entry_encode(const struct catalog_entry *entry);
/* Gives a reference to a new entry. After a failure that may be half made. */
int entry_decode(struct runtime *runtime, const json_t *record, struct catalog_entry **out_entry);
int entry_save(const struct catalog_entry *entry, struct err *err);
int entry_forget(const struct catalog_entry *entry, struct err *err);
/* In a new daemon, before the sandboxes are loaded. Each entry is held until catalog_sweep(). */
int catalog_load(struct runtime *runtime, struct err *err);

/* snapshots.c */

/* A repeat of `request` gives the snapshot that it made before. */
int snapshot_create(struct sandbox *sandbox, const struct policy *policy, const char *name,
                    bool with_memory, const struct request_id *request,
                    const struct catalog_wait *wait, struct catalog_entry **out_snapshot,
                    struct err *err);
/* `name` is NAME for its latest version, or NAME:VERSION. The error lists the owner's. */
int snapshot_find(struct runtime *runtime, const char *owner, const char *name,
                  struct catalog_entry **out_snapshot, struct err *err);
/* The same, of what this runner knows. Its files may be absent. It doesn't wait. */
int snapshot_find_known(struct runtime *runtime, const char *owner, const char *name,
                        struct catalog_entry **out_snapshot, struct err *err);
void snapshot_pin(struct catalog_entry *snapshot, struct pin *out_pin);
/* Whether it has no other project than that one. */
bool snapshot_suits(const struct catalog_entry *snapshot, const char *workspace_key);
/* For one that is being made, under its lock: gives it those files. */
int snapshot_fill(struct catalog_entry *snapshot, const struct sandbox *sandbox,
                  const struct pin *files, struct err *err);
/* For one that is being made: numbers it; and records it as ready. In a cluster the second
 * uploads it, and numbers it anew. */
void snapshot_take_next_version(struct catalog_entry *snapshot);
int snapshot_publish(struct catalog_entry *snapshot, const struct progress *progress,
                     struct err *err);
/* For entry_delete(): has another version remember which numbers are taken. */
int snapshot_bequeath(const struct catalog_entry *snapshot, struct err *err);

/* bases.c */

/* On a fiber. A reference, or NULL. One that is still being made is waited for. */
struct catalog_entry *base_find(struct runtime *runtime, const char *owner, const char *key);
/* In the background, makes those files the base of the sandbox's project. It may take the pin. */
void base_keep(struct sandbox *sandbox, struct pin *files, const char *digest);
/* Deletes those that are replaced, old or too many; and all, if the disk is almost full. */
int bases_prune(struct runtime *runtime, struct err *err);
