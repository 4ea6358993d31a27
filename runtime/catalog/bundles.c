#include "runtime/catalog/bundles.h"

#include <stdio.h>

#include "runtime/cluster/catalog.h"
#include "runtime/oci/foreign.h"
#include "runtime/sandbox/frozen.h"
#include "runtime/sandbox/machine.h"

#define KIND "snapshot"

int snapshot_export(const struct catalog_entry *snapshot, struct bundle_reader **out_reader,
                    struct err *err)
{
    // clang-format off
    OWNED_JSON *description = json_pack("{s:s, s:s, s:I, s:s, s:O}",
        "kind", KIND,
        "name", snapshot->name,
        "disk_mb", (json_int_t)snapshot->disk_mb,
        "first_image", snapshot->snapshot.image.text,
        "env", snapshot->snapshot.env);
    // clang-format on
    if (!description)
        return err_no_memory(err);
    return bundle_reader_open(
        snapshot->runtime, &(struct frozen_id){snapshot->id, snapshot->snapshot.serial},
        snapshot->snapshot.machine, snapshot->disk_mb * MIB, description, out_reader, err);
}

/* A snapshot has only its tree, so the folder is emptied again. */
int snapshot_freeze(struct catalog_entry *snapshot, struct err *err)
{
    struct frozen_id tree = {snapshot->id, SNAPSHOT_SERIAL};
    bool made;
    if (frozen_make(snapshot->runtime, &tree, FROZEN_EMPTY, &made, err) < 0 ||
        frozen_thaw(snapshot->runtime, &(struct frozen_id){snapshot->id, FROZEN_EMPTY}, err) < 0)
        return -1;
    snapshot->snapshot.serial = made ? tree.serial : FROZEN_EMPTY;
    return runtime_flush(snapshot->runtime, err);
}

/* The program must be gone before the entry's folder is removed. */
void snapshot_import_free(struct snapshot_import *import)
{
    bundle_writer_close(&import->writer);
    bundle_result_free(&import->result);
    entry_release(&import->snapshot);
}

static int adopt_machine(void *context, const json_t *foreign, const json_t **out_machine,
                         struct err *err)
{
    struct snapshot_import *import = context;
    struct catalog_entry *snapshot = import->snapshot;
    struct image_asker asker = {snapshot->owner, import->policy, .standing = snapshot->standing};
    if (foreign_machine_adopt(snapshot->runtime, &asker, foreign, &snapshot->snapshot.machine,
                              err) < 0)
        return -1;
    *out_machine = snapshot->snapshot.machine;
    return machine_image(snapshot->runtime, *out_machine, &snapshot->snapshot.image, err);
}

/* The first record is a tombstone, so the daemon may die at any point before the second. */
int snapshot_import_begin(struct snapshot_import *import, struct runtime *runtime,
                          const char *owner, const struct policy *policy, json_t *standing,
                          struct err *err)
{
    if (catalog_look_at_all(runtime, owner, err) < 0 ||
        sandbox_check_quota(runtime, owner, policy, 1, 0, err) < 0)
        return -1;
    struct catalog_entry *snapshot = import->snapshot =
        entry_new(runtime, ENTRY_SNAPSHOT, owner, "", standing);
    if (!snapshot || !(snapshot->snapshot.env = json_object()))
        return err_no_memory(err);
    snapshot->disk_mb = policy->limits.disk_mb;
    snapshot->snapshot.created_by = request_id_new();
    snapshot->snapshot.source = snapshot->id;
    import->policy = policy;
    if (entry_save(snapshot, err) < 0)
        return -1;
    const struct bundle_target target = {snapshot->id, snapshot->disk_mb * MIB,
                                         .choose = adopt_machine, .context = import};
    return bundle_writer_open(runtime, &target, &import->writer, err);
}

int snapshot_import_write(struct snapshot_import *import, struct span bytes, int64_t deadline_ms,
                          struct err *err)
{
    if (import->snapshot->runtime->disk_low)
        return err_set(err, ERR_LIMIT, RUNTIME_DISK_LOW);
    if (runtime_check_usable(import->snapshot->runtime, err) < 0)
        return -1;
    return bundle_write(import->writer, bytes, deadline_ms, err);
}

int snapshot_import_verify(struct snapshot_import *import, int64_t deadline_ms, struct err *err)
{
    if (bundle_finish(import->writer, deadline_ms, &import->result, err) < 0)
        return -1;
    bundle_writer_close(&import->writer);
    const json_t *description = import->result.description;
    if (strcmp(json_get_string(description, "kind") ?: "", KIND) != 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "This bundle is no exported snapshot. It may be a sandbox's archive.");

    struct catalog_entry *snapshot = import->snapshot;
    if (snapshot_freeze(snapshot, err) < 0)
        return -1;

    uint64_t size_bytes = import->result.size_bytes;
    int64_t wanted_mb =
        MAX(json_get_integer(description, "disk_mb"), (int64_t)(size_bytes / MIB) + 1);
    snapshot->disk_mb = MIN(snapshot->disk_mb, (uint64_t)wanted_mb);
    snapshot->snapshot.size_bytes = size_bytes;
    struct image_id first_image;
    if (image_id_parse(json_get_string(description, "first_image") ?: "", &first_image) == 0)
        snapshot->snapshot.image = first_image;
    return 0;
}

int snapshot_import_publish(struct snapshot_import *import, const char *name, json_t *env,
                            struct err *err)
{
    struct catalog_entry *snapshot = import->snapshot;
    if (env && json_object_update(snapshot->snapshot.env, env) < 0)
        return err_no_memory(err);
    snprintf(snapshot->name, sizeof(snapshot->name), "%s", name);
    snapshot_take_next_version(snapshot);

    fiber_lock(&snapshot->lock, FIBER_FOREVER);
    int result = snapshot_publish(snapshot, NULL, err);
    fiber_unlock(&snapshot->lock);
    return result;
}
