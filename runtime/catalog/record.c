/*
 * An entry's record in the store: JSON, under its id. One that isn't "ready" is a tombstone. Later
 * versions may add members. See STORE_FORMAT_VERSION for any other change.
 */
#include <stdio.h>

#include "runtime/base/text.h"
#include "runtime/cluster/catalog.h"
#include "runtime/sandbox/memory_image.h"

static json_t *encode_snapshot(const struct catalog_entry *entry)
{
    // clang-format off
    return json_pack("{s:I, s:I, s:o, s:I, s:I, s:s, s:s, s:O*, s:O*, s:O, s:o*, s:O*, s:s, s:s, s:O*, s:I}",
        "version", (json_int_t)entry->snapshot.version,
        "last_version", (json_int_t)entry->snapshot.last_version,
        "created_by", json_from_request_id(&entry->snapshot.created_by),
        "serial", (json_int_t)entry->snapshot.serial,
        "size_bytes", (json_int_t)entry->snapshot.size_bytes,
        "source", entry->snapshot.source.text,
        "image", entry->snapshot.image.text,
        "machine", entry->snapshot.machine,
        "definition", entry->snapshot.definition,
        "env", entry->snapshot.env,
        "memory", memory_image_encode(entry->snapshot.memory),
        "arguments", entry->snapshot.arguments,
        "workspace", entry->snapshot.workspace,
        "digest", entry->snapshot.digest,
        "shared", entry->shared,
        "unpacked_bytes", (json_int_t)entry->unpacked_bytes);
    // clang-format on
}

json_t *entry_encode(const struct catalog_entry *entry)
{
    // clang-format off
    OWNED_JSON *record = json_pack("{s:s, s:s, s:b, s:s, s:s, s:I, s:O, s:I}",
        "id", entry->id.text,
        "kind", entry_kind_name(entry->kind),
        "ready", entry->state == ENTRY_READY && !entry->is_absent,
        "owner", entry->owner,
        "name", entry->name,
        "created_ms", (json_int_t)entry->created_ms,
        "standing", entry->standing,
        "disk_mb", (json_int_t)entry->disk_mb);
    // clang-format on
    if (entry->kind != ENTRY_VOLUME && json_object_update_new(record, encode_snapshot(entry)) < 0)
        return NULL;
    return TAKE(record);
}

static int decode_snapshot(const json_t *record, struct catalog_entry *entry)
{
    entry->snapshot.version = (uint32_t)json_get_integer(record, "version");
    entry->snapshot.last_version = (uint32_t)json_get_integer(record, "last_version");
    entry->snapshot.serial = (uint32_t)json_get_integer(record, "serial");
    entry->snapshot.size_bytes = (uint64_t)json_get_integer(record, "size_bytes");
    entry->snapshot.machine = json_incref(json_object_get(record, "machine"));
    entry->snapshot.definition = json_incref(json_object_get(record, "definition"));
    entry->snapshot.arguments = json_incref(json_object_get(record, "arguments"));
    entry->shared = json_incref(json_object_get(record, "shared"));
    entry->unpacked_bytes = (uint64_t)json_get_integer(record, "unpacked_bytes");
    entry->snapshot.env = json_incref(json_object_get(record, "env"));
    snprintf(entry->snapshot.image.text, sizeof(entry->snapshot.image.text), "%s",
             json_get_string(record, "image") ?: "");
    snprintf(entry->snapshot.workspace, sizeof(entry->snapshot.workspace), "%s",
             json_get_string(record, "workspace") ?: "");
    snprintf(entry->snapshot.digest, sizeof(entry->snapshot.digest), "%s",
             json_get_string(record, "digest") ?: "");

    if (json_get_request_id(record, "created_by", &entry->snapshot.created_by) < 0 ||
        !json_is_object(entry->snapshot.env) ||
        memory_image_decode(entry->runtime, json_object_get(record, "memory"),
                            &entry->snapshot.memory) < 0)
        return -1;
    return sandbox_id_parse(json_get_string(record, "source") ?: "", &entry->snapshot.source);
}

int entry_decode(struct runtime *runtime, const json_t *record, struct catalog_entry **out_entry)
{
    const char *kind_name = json_get_string(record, "kind") ?: "";
    const char *owner = json_get_string(record, "owner");
    const char *name = json_get_string(record, "name");
    json_t *standing = json_object_get(record, "standing");
    enum entry_kind kind = ENTRY_BASE;
    while (kind > ENTRY_SNAPSHOT && strcmp(kind_name, entry_kind_name(kind)) != 0)
        kind--;
    if (strcmp(kind_name, entry_kind_name(kind)) != 0 || !owner || !name ||
        !json_is_object(standing) || !json_is_boolean(json_object_get(record, "ready")))
        return -1;

    struct catalog_entry *entry = *out_entry = entry_new(runtime, kind, owner, name, standing);
    if (!entry || sandbox_id_parse(json_get_string(record, "id") ?: "", &entry->id) < 0)
        return -1;
    entry->state = json_get_bool(record, "ready") ? ENTRY_READY : ENTRY_DELETED;
    entry->created_ms = json_get_integer(record, "created_ms");
    entry->disk_mb = entry->volume.saved_mb = (uint64_t)json_get_integer(record, "disk_mb");
    return kind != ENTRY_VOLUME ? decode_snapshot(record, entry) : 0;
}

int entry_save(const struct catalog_entry *entry, struct err *err)
{
    OWNED_JSON *record = entry_encode(entry);
    OWNED_BUF text = {0};
    json_append(&text, record);
    if (text.failed)
        return err_no_memory(err);
    return store_put(entry->runtime->store, STORE_CATALOG, span_of_string(entry->id.text),
                     buf_span(&text), err);
}

int entry_forget(const struct catalog_entry *entry, struct err *err)
{
    return store_delete(entry->runtime->store, STORE_CATALOG, span_of_string(entry->id.text), err);
}

/* As with a sandbox's record, one that can't be read stops the daemon. */
static int load(struct span key, struct span value, void *runtime, struct err *err)
{
    OWNED_JSON *record = NULL;
    struct catalog_entry *held;
    if (json_parse(value, &record, err) < 0 || entry_decode(runtime, record, &held) < 0)
        return err_set(err, ERR_INTERNAL, "The record of snapshot or volume \"%.*s\" is damaged.",
                       (int)key.length, (const char *)key.data);
    return 0;
}

int catalog_load(struct runtime *runtime, struct err *err)
{
    runtime->catalog = calloc(1, sizeof(*runtime->catalog));
    if (!runtime->catalog)
        return err_no_memory(err);
    list_init(&runtime->catalog->entries);
    return store_each(runtime->store, STORE_CATALOG, load, runtime, err)
               ?: catalog_cache_start(runtime, err);
}
