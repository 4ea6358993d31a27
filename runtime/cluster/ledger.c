/* What a runner has begun in the shared place: in the store under TABLE/KEY, and in memory. */
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/cluster/state.h"

#define LOCK_WAIT_MS 15000

static const char *const prefixes[] = {
    [LEDGER_SELF] = "self/", [LEDGER_NAMES] = "names/", [LEDGER_MOVES] = "moves/"};

static struct shared_path stored_key(enum ledger_table table, const char *key)
{
    struct shared_path stored;
    snprintf(stored.text, sizeof(stored.text), "%s%s", prefixes[table], key);
    return stored;
}

/* Without an entry, it only takes the old one away. */
static int remember(struct cluster *cluster, enum ledger_table table, const char *key,
                    json_t *entry, struct err *err)
{
    json_t *entries = table == LEDGER_SELF       ? cluster->self
                      : table == LEDGER_NAMES    ? cluster->names
                      : json_has(entry, "offer") ? cluster->moving
                                                 : cluster->arrived;
    if (entry && json_object_set(entries, key, entry) < 0)
        return err_no_memory(err);
    if (!entry)
        json_object_del(entries, key);
    if (table == LEDGER_MOVES) {
        json_object_del(entries == cluster->moving ? cluster->arrived : cluster->moving, key);
        json_object_del(cluster->offered, key);
    }
    return 0;
}

/* One that can't be read stops the daemon, since a sandbox could otherwise run in two places. */
static int load(struct span key, struct span value, void *cluster, struct err *err)
{
    struct shared_path text;
    OWNED_JSON *entry = NULL;
    snprintf(text.text, sizeof(text.text), "%.*s", (int)key.length, (const char *)key.data);
    if (json_parse(value, &entry, err) < 0)
        return err_wrap(err, "read the cluster's record %s", text.text);
    for (enum ledger_table table = 0; table < ARRAY_LENGTH(prefixes); table++)
        if (span_starts_with(key, prefixes[table]))
            return remember(cluster, table, text.text + strlen(prefixes[table]), entry, err);
    return 0;
}

int ledger_load(struct runtime *runtime, struct err *err)
{
    return store_each(runtime->store, STORE_CLUSTER, load, runtime->cluster, err);
}

int ledger_put(struct runtime *runtime, enum ledger_table table, const char *key, json_t *entry,
               struct err *err)
{
    OWNED_BUF text = {0};
    json_append(&text, entry);
    if (!entry || text.failed)
        return err_no_memory(err);
    struct shared_path stored = stored_key(table, key);
    if (store_put(runtime->store, STORE_CLUSTER, span_of_string(stored.text), buf_span(&text),
                  err) < 0)
        return -1;
    return remember(runtime->cluster, table, key, entry, err);
}

int ledger_delete(struct runtime *runtime, enum ledger_table table, const char *key,
                  struct err *err)
{
    struct shared_path stored = stored_key(table, key);
    if (store_delete(runtime->store, STORE_CLUSTER, span_of_string(stored.text), err) < 0)
        return -1;
    return remember(runtime->cluster, table, key, NULL, err);
}

int key_lock(struct runtime *runtime, const char *key, struct key_lock *out_lock, struct err *err)
{
    struct cluster *cluster = runtime->cluster;
    int64_t deadline_ms = clock_monotonic_ms() + LOCK_WAIT_MS;
    while (json_has(cluster->locks, key)) {
        if (clock_monotonic_ms() >= deadline_ms) {
            err_set(err, ERR_UNAVAILABLE, "Another call still waits for the shared place.");
            return cluster_retry_soon(err);
        }
        fiber_wait(&cluster->changed, deadline_ms);
    }
    if (json_object_set_new(cluster->locks, key, json_true()) < 0)
        return err_no_memory(err);
    out_lock->cluster = cluster;
    snprintf(out_lock->key.text, sizeof(out_lock->key.text), "%s", key);
    return 0;
}

void key_unlock(struct key_lock *lock)
{
    struct cluster *cluster = TAKE(lock->cluster);
    if (!cluster)
        return;
    json_object_del(cluster->locks, lock->key.text);
    fiber_wake_all(&cluster->changed);
}
