/* Snapshots: making, numbering and finding them. */
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/catalog.h"
#include "runtime/sandbox/frozen.h"

#define CHOICES_MAX 20

/* Whether they are versions of one name. `other` may still be being made. */
static bool is_sibling(const struct catalog_entry *snapshot, const struct catalog_entry *other)
{
    return other != snapshot && other->kind == snapshot->kind && other->state != ENTRY_DELETED &&
           strcmp(other->name, snapshot->name) == 0 && strcmp(other->owner, snapshot->owner) == 0;
}

void snapshot_take_next_version(struct catalog_entry *snapshot)
{
    uint32_t last = 0;
    list_for_each(struct catalog_entry, other, &snapshot->runtime->catalog->entries, link)
        if (is_sibling(snapshot, other))
            last = MAX(last, other->snapshot.last_version);
    snapshot->snapshot.version = snapshot->snapshot.last_version = last + 1;
}

int snapshot_bequeath(const struct catalog_entry *snapshot, struct err *err)
{
    uint32_t last = snapshot->snapshot.last_version;
    const struct catalog_entry *heir = NULL;
    list_for_each(struct catalog_entry, other, &snapshot->runtime->catalog->entries, link) {
        if (!is_sibling(snapshot, other))
            continue;
        other->snapshot.last_version = MAX(other->snapshot.last_version, last);
        if (other->state == ENTRY_READY &&
            (!heir || other->snapshot.version > heir->snapshot.version))
            heir = other;
    }
    return heir && heir->snapshot.version < last ? entry_save(heir, err) : 0;
}

int snapshot_publish(struct catalog_entry *snapshot, const struct progress *progress,
                     struct err *err)
{
    if (snapshot->kind != ENTRY_BASE && catalog_share(snapshot, progress, err) < 0)
        return -1;
    snapshot->state = ENTRY_READY;
    if (entry_save(snapshot, err) == 0)
        return 0;
    snapshot->state = ENTRY_DELETED;
    return -1;
}

/* The first record is a tombstone, so the daemon may die at any point before the second. */
int snapshot_fill(struct catalog_entry *snapshot, const struct sandbox *sandbox,
                  const struct pin *files, struct err *err)
{
    struct frozen_id tree = {snapshot->id,
                             files->tree.serial == FROZEN_EMPTY ? FROZEN_EMPTY : SNAPSHOT_SERIAL};
    snapshot->disk_mb = sandbox->settings.limits.disk_mb;
    snapshot->snapshot.serial = tree.serial;
    snapshot->snapshot.size_bytes = files->size_bytes;
    snapshot->snapshot.source = files->written_by;
    snapshot->snapshot.image = sandbox->first_image;
    snapshot->snapshot.machine = json_incref(sandbox->machine);
    snapshot->snapshot.env =
        snapshot->kind == ENTRY_SNAPSHOT ? json_incref(sandbox->env) : json_object();
    snprintf(snapshot->snapshot.workspace, sizeof(snapshot->snapshot.workspace), "%s",
             workspace_key(sandbox));

    /* On btrfs, sharing commits. A flush would only wait for what other sandboxes have written. */
    if (tree.serial != FROZEN_EMPTY &&
        (entry_save(snapshot, err) < 0 ||
         frozen_share(sandbox->runtime, &files->tree, &tree, err) < 0 ||
         (!sandbox->runtime->facts.btrfs && runtime_flush(sandbox->runtime, err) < 0)))
        return -1;
    return 0;
}

/* Returns a reference, or NULL. One that is being made is waited for, but for its upload. */
static struct catalog_entry *find_created_by(struct runtime *runtime, const char *owner,
                                             const struct request_id *request)
{
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link) {
        if (entry->kind != ENTRY_SNAPSHOT || entry->state == ENTRY_DELETED ||
            !request_id_equal(&entry->snapshot.created_by, request) ||
            strcmp(entry->owner, owner) != 0)
            continue;
        OWNED_ENTRY *found = entry_hold(entry);
        fiber_lock(&found->lock, FIBER_FOREVER);
        fiber_unlock(&found->lock);
        return found->state == ENTRY_READY || catalog_is_uploading(found) ? TAKE(found) : NULL;
    }
    return NULL;
}

/* A sandbox that plays a recording back has no network of its own. */
static json_t *arguments_of(const struct sandbox *sandbox)
{
    const struct sandbox_settings *settings = &sandbox->settings;
    // clang-format off
    return json_pack("{s:f, s:I, s:I, s:o, s:o*, s:O*}",
        "cpus", settings->limits.cpus,
        "memory_mb", (json_int_t)settings->limits.memory_mb,
        "pids", (json_int_t)settings->limits.pids,
        "volumes", volumes_describe(sandbox),
        "allow", settings->playback.text[0] != '\0' ? json_array() : json_incref(settings->allow),
        "secrets", settings->secrets);
    // clang-format on
}

static int pin_memory(struct catalog_entry *snapshot, struct sandbox *sandbox,
                      const struct policy *policy, struct pin *out_files, struct err *err)
{
    if (sandbox_pin_memory(sandbox, policy, true, out_files, &snapshot->snapshot.memory, err) < 0)
        return -1;
    snapshot->snapshot.arguments = arguments_of(sandbox);
    return snapshot->snapshot.arguments ? 0 : err_no_memory(err);
}

static int begin(struct sandbox *sandbox, const struct policy *policy, const char *name,
                 bool with_memory, const struct request_id *request,
                 struct catalog_entry **out_snapshot, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    uint64_t step = history_last_step(sandbox);
    if (sandbox_check_quota(runtime, sandbox->owner, policy, 1, 0, err) < 0)
        return -1;
    OWNED_ENTRY *snapshot =
        entry_new(runtime, ENTRY_SNAPSHOT, sandbox->owner, name, sandbox->standing);
    if (!snapshot)
        return err_no_memory(err);
    snapshot->snapshot.created_by = *request;
    snapshot_take_next_version(snapshot);

    OWNED_PIN files = {0};
    fiber_lock(&snapshot->lock, FIBER_FOREVER);
    int result = with_memory ? pin_memory(snapshot, sandbox, policy, &files, err)
                             : sandbox_pin_files(sandbox, &files, err);
    result = result ?: snapshot_fill(snapshot, sandbox, &files, err);
    if (result == 0)
        result = catalog_is_shared(runtime) ? catalog_begin_upload(snapshot, step, err)
                                            : snapshot_publish(snapshot, NULL, err);
    fiber_unlock(&snapshot->lock);
    if (result != 0)
        return -1;
    *out_snapshot = TAKE(snapshot);
    return 0;
}

int snapshot_create(struct sandbox *sandbox, const struct policy *policy, const char *name,
                    bool with_memory, const struct request_id *request,
                    const struct catalog_wait *wait, struct catalog_entry **out_snapshot,
                    struct err *err)
{
    OWNED_ENTRY *snapshot = find_created_by(sandbox->runtime, sandbox->owner, request)
                                ?: catalog_find_upload(sandbox, name, with_memory);
    if (!snapshot && begin(sandbox, policy, name, with_memory, request, &snapshot, err) < 0)
        return -1;
    if (!snapshot->is_absent && catalog_await(snapshot, wait, err) < 0)
        return -1;
    *out_snapshot = TAKE(snapshot);
    return 0;
}

static int explain_missing(struct runtime *runtime, const char *owner, const char *name,
                           struct err *err)
{
    OWNED_ENTRY_LIST all = {0};
    if (catalog_select(runtime, ENTRY_SNAPSHOT, owner, NULL, &all, err) < 0)
        return -1;
    if (all.count == 0)
        return err_set(err, ERR_NOT_FOUND,
                       "No snapshot named \"%s\". You have none: call snapshot_create.", name);

    OWNED_BUF names = {0};
    for (size_t i = 0; i < MIN(all.count, CHOICES_MAX); i++)
        buf_printf(&names, "%s%s", i > 0 ? ", " : "", entry_label(all.items[i]).text);
    if (all.count > CHOICES_MAX)
        buf_printf(&names, " and %zu more (see catalog)", all.count - CHOICES_MAX);
    return err_set(err, ERR_NOT_FOUND, "No snapshot named \"%s\". Existing: %s.", name,
                   buf_string(&names));
}

int snapshot_find_known(struct runtime *runtime, const char *owner, const char *name,
                        struct catalog_entry **out_snapshot, struct err *err)
{
    OWNED_ENTRY_LIST versions = {0};
    if (catalog_select(runtime, ENTRY_SNAPSHOT, owner, name, &versions, err) < 0)
        return -1;
    if (versions.count == 0) {
        explain_missing(runtime, owner, name, err);
        return -1;
    }
    *out_snapshot = entry_hold(versions.items[versions.count - 1]);
    return 0;
}

int snapshot_find(struct runtime *runtime, const char *owner, const char *name,
                  struct catalog_entry **out_snapshot, struct err *err)
{
    const struct catalog_wait wait = {.deadline_ms = clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS};
    OWNED_ENTRY *snapshot = NULL;
    if (catalog_look(runtime, owner, err) < 0 ||
        snapshot_find_known(runtime, owner, name, &snapshot, err) < 0 ||
        catalog_await(snapshot, &wait, err) < 0)
        return -1;
    *out_snapshot = TAKE(snapshot);
    return 0;
}

bool snapshot_suits(const struct catalog_entry *snapshot, const char *workspace_key)
{
    const char *own = snapshot->snapshot.workspace;
    return own[0] == '\0' || strcmp(own, workspace_key) == 0;
}

static void unpin(struct pin *pin)
{
    struct catalog_entry *snapshot = pin->holder;
    entry_release(&snapshot);
}

void snapshot_pin(struct catalog_entry *snapshot, struct pin *out_pin)
{
    *out_pin = (struct pin){.tree = {snapshot->id, snapshot->snapshot.serial},
                            .size_bytes = snapshot->snapshot.size_bytes,
                            .written_by = snapshot->snapshot.source,
                            .release = unpin,
                            .holder = entry_hold(snapshot)};
}
