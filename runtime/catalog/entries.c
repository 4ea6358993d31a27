/* The entries in memory: their references, finding them, and their end. */
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/catalog.h"
#include "runtime/cluster/cluster.h"
#include "runtime/sandbox/memory_image.h"

const char *entry_kind_name(enum entry_kind kind)
{
    static const char *const names[] = {[ENTRY_SNAPSHOT] = "snapshot",
                                        [ENTRY_VOLUME] = "volume",
                                        [ENTRY_TEMPLATE] = "template",
                                        [ENTRY_BASE] = "base"};
    return names[kind];
}

static bool has_versions(const struct catalog_entry *entry)
{
    return entry->kind == ENTRY_SNAPSHOT || entry->kind == ENTRY_TEMPLATE;
}

struct entry_label entry_label(const struct catalog_entry *entry)
{
    struct entry_label label;
    if (has_versions(entry))
        snprintf(label.text, sizeof(label.text), "%s:%" PRIu32, entry->name,
                 entry->snapshot.version);
    else
        snprintf(label.text, sizeof(label.text), "%s", entry->name);
    return label;
}

struct catalog_entry *entry_new(struct runtime *runtime, enum entry_kind kind, const char *owner,
                                const char *name, json_t *standing)
{
    struct catalog_entry *entry = calloc(1, sizeof(*entry));
    if (!entry)
        return NULL;
    entry->id = sandbox_id_new();
    entry->kind = kind;
    snprintf(entry->owner, sizeof(entry->owner), "%s", owner);
    snprintf(entry->name, sizeof(entry->name), "%s", name);
    entry->created_ms = clock_wall_ms();
    entry->standing = json_incref(standing);
    entry->runtime = runtime;
    entry->holders = 1;
    fiber_lock_init(&entry->lock);
    list_append(&runtime->catalog->entries, &entry->link);
    return entry;
}

struct catalog_entry *entry_hold(struct catalog_entry *entry)
{
    entry->holders++;
    return entry;
}

/* What a failure leaves behind keeps its record, and is swept at the next start. */
static void purge_main(void *context)
{
    struct catalog_entry *entry = context;
    struct runtime *runtime = entry->runtime;
    struct err err;
    int64_t wait_ms = 0;
    while (runtime_remove_files(runtime, &entry->id, &err) < 0 ||
           runtime_flush(runtime, &err) < 0 || entry_forget(entry, &err) < 0) {
        log_line("remove the %s %s: %s", entry_kind_name(entry->kind), entry->id.text, err.message);
        if (!runtime_chore_await_retry(runtime, &wait_ms, &err))
            break;
    }

    list_remove(&entry->link);
    json_decref(entry->standing);
    json_decref(entry->shared);
    json_decref(entry->warnings);
    json_decref(entry->snapshot.machine);
    json_decref(entry->snapshot.env);
    json_decref(entry->snapshot.definition);
    json_decref(entry->snapshot.arguments);
    memory_image_release(&entry->snapshot.memory);
    free(entry);
    runtime_chore_end(runtime);
}

void entry_release(struct catalog_entry **entry)
{
    struct catalog_entry *released = TAKE(*entry);
    if (!released || --released->holders > 0 || released->state == ENTRY_READY)
        return;

    struct err ignored;
    released->state = ENTRY_DELETED;
    if (fiber_start(purge_main, released, NULL, &ignored) == 0)
        runtime_chore_begin(released->runtime);
}

bool entry_is_visible(const struct catalog_entry *entry, enum entry_kind kind, const char *owner)
{
    return (entry->state == ENTRY_READY || entry->state == ENTRY_DELETING) && entry->kind == kind &&
           strcmp(entry->owner, owner) == 0;
}

struct catalog_entry *catalog_find_id(struct runtime *runtime, const struct sandbox_id *id)
{
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (strcmp(entry->id.text, id->text) == 0)
            return entry;
    return NULL;
}

static bool goes_by(const struct catalog_entry *entry, const char *name)
{
    return strcmp(strchr(name, ':') ? entry_label(entry).text : entry->name, name) == 0;
}

struct catalog_entry *catalog_find_latest(struct runtime *runtime, enum entry_kind kind,
                                          const char *owner, const char *name)
{
    struct catalog_entry *latest = NULL;
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (entry_is_visible(entry, kind, owner) && goes_by(entry, name) &&
            (!latest || entry->snapshot.version > latest->snapshot.version))
            latest = entry;
    return latest;
}

uint64_t catalog_count(struct runtime *runtime, const char *owner)
{
    uint64_t count = 0;
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        count += entry->kind != ENTRY_BASE && entry->state != ENTRY_DELETED &&
                 strcmp(entry->owner, owner) == 0;
    return count;
}

static int compare(const void *a, const void *b)
{
    const struct catalog_entry *first = *(struct catalog_entry *const *)a;
    const struct catalog_entry *second = *(struct catalog_entry *const *)b;
    return strcmp(first->name, second->name)
               ?: (first->snapshot.version > second->snapshot.version) -
                      (first->snapshot.version < second->snapshot.version);
}

int catalog_select(struct runtime *runtime, enum entry_kind kind, const char *owner,
                   const char *name, struct entry_list *out_list, struct err *err)
{
    struct entry_list list = {.items = calloc(catalog_count(runtime, owner) + 1, sizeof(void *))};
    if (!list.items)
        return err_no_memory(err);
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (entry_is_visible(entry, kind, owner) && (!name || goes_by(entry, name)))
            list.items[list.count++] = entry_hold(entry);
    qsort(list.items, list.count, sizeof(void *), compare);
    *out_list = list;
    return 0;
}

void entry_list_free(struct entry_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        entry_release(&list->items[i]);
    free(list->items);
    *list = (struct entry_list){0};
}

static int delete_locked(struct catalog_entry *entry, struct err *err)
{
    if (entry->is_absent)
        entry->state = ENTRY_DELETED;
    if (entry->state == ENTRY_DELETED)
        return 0;
    if (entry->kind == ENTRY_VOLUME && volume_check_unused(entry, err) < 0)
        return -1;

    entry->state = ENTRY_DELETING;
    bool failed = (has_versions(entry) && !entry->shared && snapshot_bequeath(entry, err) < 0) ||
                  entry_save(entry, err) < 0;
    entry->state = failed ? ENTRY_READY : ENTRY_DELETED;
    return failed ? -1 : 0;
}

int entry_drop(struct catalog_entry *entry, struct err *err)
{
    fiber_lock(&entry->lock, FIBER_FOREVER);
    int result = delete_locked(entry, err);
    fiber_unlock(&entry->lock);
    return result;
}

int entry_delete(struct catalog_entry *entry, struct err *err)
{
    if (catalog_withdraw(entry, err) < 0 || entry_drop(entry, err) < 0)
        return -1;
    if (entry->kind == ENTRY_VOLUME)
        cluster_release_volume(entry->runtime, entry->owner, entry->name);
    return 0;
}

void catalog_sweep(struct runtime *runtime)
{
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        entry_release(&entry);
}
