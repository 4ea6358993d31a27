#include "runtime/catalog/volumes.h"

#include <inttypes.h>
#include <stdio.h>

struct catalog_entry *volume_find(struct runtime *runtime, const char *owner, const char *name)
{
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (entry_is_visible(entry, ENTRY_VOLUME, owner) && strcmp(entry->name, name) == 0)
            return entry;
    return NULL;
}

static bool has_volume(const struct sandbox *sandbox, const struct catalog_entry *volume)
{
    for (size_t i = 0; i < sandbox->volume_count; i++)
        if (sandbox->volumes[i].entry == volume)
            return true;
    return false;
}

json_t *volume_users(const struct catalog_entry *volume)
{
    OWNED_JSON *names = json_array();
    list_for_each(struct sandbox, sandbox, &volume->runtime->sandboxes, link)
        if (has_volume(sandbox, volume) &&
            json_array_append_new(names, json_string(sandbox->name)) < 0)
            return NULL;
    return TAKE(names);
}

int volume_check_unused(const struct catalog_entry *volume, struct err *err)
{
    OWNED_JSON *users = volume_users(volume);
    if (!users)
        return err_no_memory(err);
    if (json_array_size(users) == 0)
        return 0;

    OWNED_BUF names = {0};
    json_append(&names, users);
    return err_set(err, ERR_CONFLICT,
                   "Volume \"%s\" is in use. First delete the sandboxes that have it: %.1000s",
                   volume->name, buf_string(&names));
}

/* Forgives slashes at its end. The schema has bounded its length. */
static void read_path(const json_t *item, char *out_path)
{
    snprintf(out_path, VOLUME_PATH_MAX + 1, "%s", json_get_string(item, "path") ?: "");
    for (size_t length = strlen(out_path); length > 1 && out_path[length - 1] == '/';)
        out_path[--length] = '\0';
}

static int check_place(const json_t *request, size_t index, struct err *err)
{
    const json_t *item = json_array_get(request, index);
    const char *name = json_get_string(item, "name");
    char path[VOLUME_PATH_MAX + 1];
    read_path(item, path);
    const char *problem = volume_path_problem(path);
    if (problem)
        return err_set(err, ERR_INVALID_ARGUMENT, "Volume \"%s\" can't be at \"%s\": %s.", name,
                       path, problem);

    for (size_t i = 0; i < index; i++) {
        const json_t *other = json_array_get(request, i);
        char other_path[VOLUME_PATH_MAX + 1];
        read_path(other, other_path);
        if (strcmp(json_get_string(other, "name"), name) == 0)
            return err_set(err, ERR_INVALID_ARGUMENT, "Volume \"%s\" is listed twice.", name);
        if (volume_paths_overlap(path, other_path))
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "One volume can't be inside another: choose between \"%s\" and \"%s\".",
                           other_path, path);
    }
    return 0;
}

/* `volume` is NULL for one that is yet to be made. */
static uint64_t quota_of(const json_t *item, const struct catalog_entry *volume,
                         const struct policy *policy)
{
    if (json_has(item, "disk_mb"))
        return (uint64_t)json_get_integer(item, "disk_mb");
    return volume ? volume->disk_mb
                  : MIN(sandbox_default_settings.limits.disk_mb, policy->limits.disk_mb);
}

int volumes_check(struct runtime *runtime, const char *owner, const struct policy *policy,
                  const json_t *request, uint64_t *out_new_count, struct err *err)
{
    if (json_array_size(request) > VOLUMES_MAX)
        return err_set(err, ERR_LIMIT, "A sandbox can have at most %d volumes.", VOLUMES_MAX);

    uint64_t new_count = 0;
    size_t index;
    const json_t *item;
    json_array_foreach(request, index, item) {
        const char *name = json_get_string(item, "name");
        const struct catalog_entry *volume = volume_find(runtime, owner, name);
        if (check_place(request, index, err) < 0)
            return -1;
        if (volume && volume->state == ENTRY_DELETING)
            return err_set(err, ERR_UNAVAILABLE, "Volume \"%s\" is being deleted. Try again.",
                           name);

        uint64_t disk_mb = quota_of(item, volume, policy);
        bool only_reads = json_get_bool(item, "read_only") && !json_has(item, "disk_mb");
        if (disk_mb > policy->limits.disk_mb && !only_reads)
            return err_set(err, ERR_LIMIT,
                           "Volume \"%s\" would have disk_mb %" PRIu64
                           ", and policy \"%s\" allows %" PRIu64 ". Give it a lower disk_mb.",
                           name, disk_mb, policy->name, policy->limits.disk_mb);
        new_count += !volume;
    }
    *out_new_count = new_count;
    return 0;
}

static int reserve(struct sandbox *sandbox, const json_t *items)
{
    if (json_array_size(items) == 0)
        return 0;
    sandbox->volumes = calloc(json_array_size(items), sizeof(*sandbox->volumes));
    return sandbox->volumes ? 0 : -1;
}

/* Takes the reference over. */
static void append(struct sandbox *sandbox, struct catalog_entry *volume, const json_t *item)
{
    struct sandbox_volume *added = &sandbox->volumes[sandbox->volume_count++];
    added->entry = volume;
    added->read_only = json_get_bool(item, "read_only");
    read_path(item, added->path);
}

/* An empty volume is whole from the start, so it is never half made. */
int volumes_attach(struct sandbox *sandbox, const struct policy *policy, const json_t *request,
                   struct err *err)
{
    if (reserve(sandbox, request) < 0)
        return err_no_memory(err);

    size_t index;
    const json_t *item;
    json_array_foreach(request, index, item) {
        const char *name = json_get_string(item, "name");
        struct catalog_entry *found = volume_find(sandbox->runtime, sandbox->owner, name);
        struct catalog_entry *volume = found ? entry_hold(found)
                                             : entry_new(sandbox->runtime, ENTRY_VOLUME,
                                                         sandbox->owner, name, sandbox->standing);
        if (!volume)
            return err_no_memory(err);
        volume->state = ENTRY_READY;
        volume->disk_mb = quota_of(item, found, policy);
        append(sandbox, volume, item);
    }
    return 0;
}

void volumes_detach(struct sandbox *sandbox)
{
    while (sandbox->volume_count > 0)
        entry_release(&sandbox->volumes[--sandbox->volume_count].entry);
    free(TAKE(sandbox->volumes));
}

static json_t *list_volumes(const struct sandbox *sandbox, bool by_id)
{
    OWNED_JSON *items = json_array();
    for (size_t i = 0; i < sandbox->volume_count; i++) {
        const struct sandbox_volume *volume = &sandbox->volumes[i];
        json_t *item = json_pack("{s:s, s:s, s:b}", by_id ? "id" : "name",
                                 by_id ? volume->entry->id.text : volume->entry->name, "path",
                                 volume->path, "read_only", volume->read_only);
        if (json_array_append_new(items, item) < 0)
            return NULL;
    }
    return TAKE(items);
}

json_t *volumes_describe(const struct sandbox *sandbox)
{
    return list_volumes(sandbox, false);
}

json_t *volumes_encode(const struct sandbox *sandbox)
{
    return list_volumes(sandbox, true);
}

/* A sandbox that is only loaded to be deleted may have outlived a volume. */
int volumes_decode(struct sandbox *sandbox, const json_t *encoded)
{
    if (json_array_size(encoded) > VOLUMES_MAX || reserve(sandbox, encoded) < 0)
        return -1;

    size_t index;
    const json_t *item;
    json_array_foreach(encoded, index, item) {
        struct sandbox_id id;
        if (sandbox_id_parse(json_get_string(item, "id") ?: "", &id) < 0)
            return -1;
        struct catalog_entry *volume = catalog_find_id(sandbox->runtime, &id);
        if (volume)
            append(sandbox, entry_hold(volume), item);
        else if (!sandbox->ephemeral)
            return -1;
    }
    return 0;
}

static int prepare_locked(struct catalog_entry *volume, struct err *err)
{
    struct runtime *runtime = volume->runtime;
    uint64_t disk_mb = volume->disk_mb;
    if (volume->volume.saved_mb != disk_mb && entry_save(volume, err) < 0)
        return -1;
    volume->volume.saved_mb = disk_mb;

    uint64_t bytes = runtime_disk_limit_bytes(runtime, &(struct limits){.disk_mb = disk_mb});
    struct launcher_request request = {
        .op = LAUNCHER_SET_DISK, .flag = true, .sandbox = volume->id, .limits.disk_bytes = bytes};
    if (volume->volume.applied_bytes != bytes &&
        launcher_call(runtime->launcher, &request, NULL, NULL, err) < 0)
        return -1;
    volume->volume.applied_bytes = bytes;
    return 0;
}

int volumes_prepare(struct sandbox *sandbox, struct err *err)
{
    for (size_t i = 0; i < sandbox->volume_count; i++) {
        struct catalog_entry *volume = sandbox->volumes[i].entry;
        fiber_lock(&volume->lock, FIBER_FOREVER);
        int result = prepare_locked(volume, err);
        fiber_unlock(&volume->lock);
        if (result < 0)
            return err_wrap(err, "volume \"%s\"", volume->name);
    }
    return 0;
}

struct volume_mounts volumes_mounts(const struct sandbox *sandbox)
{
    struct volume_mounts mounts = {.count = (uint32_t)sandbox->volume_count};
    for (size_t i = 0; i < sandbox->volume_count; i++) {
        mounts.items[i].volume = sandbox->volumes[i].entry->id;
        mounts.items[i].read_only = sandbox->volumes[i].read_only;
        memcpy(mounts.items[i].path, sandbox->volumes[i].path, sizeof(mounts.items[i].path));
    }
    return mounts;
}

int volumes_measure_excess(struct sandbox *sandbox, uint64_t *out_bytes, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    uint64_t excess = 0;
    for (size_t i = 0; i < sandbox->volume_count; i++) {
        const struct catalog_entry *volume = sandbox->volumes[i].entry;
        uint64_t used;
        if (sandbox->volumes[i].read_only)
            continue;
        if (runtime_disk_measure(runtime, &volume->id, &used, err) < 0)
            return err_wrap(err, "volume \"%s\"", volume->name);
        uint64_t limit =
            runtime_disk_limit_bytes(runtime, &(struct limits){.disk_mb = volume->disk_mb});
        excess += used - MIN(used, limit);
    }
    *out_bytes = excess;
    return 0;
}
