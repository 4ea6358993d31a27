/*
 * Bases: a project as it was last imported, from which its next sandbox starts. Each is a snapshot
 * that nobody sees, named by the project's key. They are only a cache.
 */
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/catalog/catalog.h"

#define OWNER_BASES_MAX 8
#define BASE_LIFE_MS ((int64_t)7 * 24 * 60 * 60 * 1000)

struct keeping {
    struct catalog_entry *base;
    struct sandbox *sandbox;
    struct pin files;
};

static bool is_base_of(const struct catalog_entry *entry, const char *owner, const char *key)
{
    return entry->kind == ENTRY_BASE && entry->state != ENTRY_DELETED &&
           strcmp(entry->owner, owner) == 0 && (!key || strcmp(entry->name, key) == 0);
}

struct catalog_entry *base_find(struct runtime *runtime, const char *owner, const char *key)
{
    struct catalog_entry *latest = NULL;
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (is_base_of(entry, owner, key) && (!latest || entry->created_ms >= latest->created_ms))
            latest = entry;
    if (!latest)
        return NULL;

    OWNED_ENTRY *found = entry_hold(latest);
    fiber_lock(&found->lock, FIBER_FOREVER);
    fiber_unlock(&found->lock);
    return found->state == ENTRY_READY ? TAKE(found) : NULL;
}

static bool is_surplus(const struct catalog_entry *base)
{
    size_t newer_count = 0;
    list_for_each(struct catalog_entry, other, &base->runtime->catalog->entries, link) {
        if (!is_base_of(other, base->owner, NULL) || other->state != ENTRY_READY ||
            other->created_ms <= base->created_ms)
            continue;
        if (strcmp(other->name, base->name) == 0)
            return true;
        newer_count++;
    }
    return newer_count >= OWNER_BASES_MAX || base->runtime->disk_low ||
           clock_wall_ms() - base->created_ms > BASE_LIFE_MS;
}

static struct catalog_entry *find_surplus(struct runtime *runtime)
{
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (entry->kind == ENTRY_BASE && entry->state == ENTRY_READY && is_surplus(entry))
            return entry_hold(entry);
    return NULL;
}

int bases_prune(struct runtime *runtime, struct err *err)
{
    for (;;) {
        OWNED_ENTRY *base = find_surplus(runtime);
        if (!base)
            return 0;
        if (entry_delete(base, err) < 0)
            return -1;
    }
}

/* Inherits the base's lock. */
static void keep_main(void *context)
{
    OWNED struct keeping *keeping = context;
    OWNED_ENTRY *base = keeping->base;
    OWNED_SANDBOX *sandbox = keeping->sandbox;
    struct err err;
    int result =
        snapshot_fill(base, sandbox, &keeping->files, &err) ?: snapshot_publish(base, NULL, &err);
    pin_release(&keeping->files);
    fiber_unlock(&base->lock);
    if (result < 0 || bases_prune(base->runtime, &err) < 0)
        log_line("keep the workspace of %s: %s", sandbox->id.text, err.message);
    runtime_chore_end(base->runtime);
}

void base_keep(struct sandbox *sandbox, struct pin *files, const char *digest)
{
    struct err ignored;
    OWNED struct keeping *keeping = malloc(sizeof(*keeping));
    OWNED_ENTRY *base = entry_new(sandbox->runtime, ENTRY_BASE, sandbox->owner,
                                  workspace_key(sandbox), sandbox->standing);
    if (!keeping || !base || fiber_start(keep_main, keeping, NULL, &ignored) < 0)
        return;

    snprintf(base->snapshot.digest, sizeof(base->snapshot.digest), "%s", digest);
    fiber_lock(&base->lock, FIBER_FOREVER);
    runtime_chore_begin(sandbox->runtime);
    *TAKE(keeping) = (struct keeping){TAKE(base), sandbox_hold(sandbox), *files};
    *files = (struct pin){0};
}
