/* catalog: what the caller can make sandboxes from and with. */
#include "mcp-server/access/caller.h"
#include "mcp-server/tools/catalog.h"
#include "runtime/base/clock.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/catalog.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/memory_image.h"
#include "runtime/template/template.h"

typedef json_t *entry_describe(const struct call *call, const struct catalog_entry *entry);

static json_int_t megabytes(uint64_t bytes)
{
    return (json_int_t)((bytes + MIB - 1) / MIB);
}

static json_t *describe_snapshot(const struct call *call UNUSED, const struct catalog_entry *entry)
{
    const struct memory_image *memory = entry->snapshot.memory;
    uint64_t memory_bytes =
        memory ? memory->size_bytes : (uint64_t)json_get_integer(entry->shared, "memory_bytes");
    bool has_memory = memory || json_has(entry->shared, "memory_runner");
    // clang-format off
    return json_pack("{s:s, s:s, s:I, s:s, s:s, s:s, s:I, s:I, s:b, s:o*}",
        "snapshot", entry_label(entry).text,
        "name", entry->name,
        "version", (json_int_t)entry->snapshot.version,
        "created", clock_format(entry->created_ms).text,
        "source", json_get_string(entry->shared, "source") ?: entry->snapshot.source.text,
        "isolation", machine_isolation(entry->snapshot.machine)->name,
        "size_mb", megabytes(entry->snapshot.size_bytes),
        "disk_mb", (json_int_t)entry->disk_mb,
        "memory", has_memory,
        "memory_size_mb", has_memory ? json_integer(megabytes(memory_bytes)) : NULL);
    // clang-format on
}

/* On folders, each size takes a walk. One that there is no time for is left out. */
static json_t *describe_volume(const struct call *call, const struct catalog_entry *entry)
{
    uint64_t bytes = 0;
    struct err ignored;
    bool is_measured = clock_monotonic_ms() < call->began_ms + RUNTIME_CALL_WAIT_MS / 4 &&
                       runtime_disk_used(call->runtime, &entry->id, &bytes, &ignored) == 0;
    // clang-format off
    return json_pack("{s:s, s:s, s:o*, s:I, s:o}",
        "name", entry->name,
        "created", clock_format(entry->created_ms).text,
        "size_mb", is_measured ? json_integer(megabytes(bytes)) : NULL,
        "disk_mb", (json_int_t)entry->disk_mb,
        "sandboxes", volume_users(entry));
    // clang-format on
}

static json_t *list_entries(const struct call *call, enum entry_kind kind, entry_describe *describe)
{
    OWNED_ENTRY_LIST entries = {0};
    OWNED_JSON *listed = json_array();
    struct err ignored;
    if (catalog_select(call->runtime, kind, call->caller->owner, NULL, &entries, &ignored) < 0)
        return NULL;
    for (size_t i = 0; i < entries.count; i++)
        if (json_array_append_new(listed, describe(call, entries.items[i])) < 0)
            return NULL;
    return TAKE(listed);
}

static json_t *list_images(const struct call *call)
{
    OWNED_JSON *images = images_list(call->runtime, call->caller->owner);
    return json_array_insert_new(images, 0, json_pack("{s:s}", "name", "host")) < 0 ? NULL
                                                                                    : TAKE(images);
}

/* Those that the policy grants, and that are set. */
static json_t *list_secrets(const struct call *call)
{
    OWNED_JSON *names = json_array();
    size_t index;
    json_t *name;
    json_array_foreach(call->caller->policy.secrets, index, name) {
        if (secret_find(call->runtime, call->caller->owner, json_string_value(name)) &&
            json_array_append(names, name) < 0)
            return NULL;
    }
    return TAKE(names);
}

static json_t *describe_policy(const struct call *call)
{
    /* The network is that of a sandbox that the caller might create. */
    const struct sandbox example = {.runtime = call->runtime, .standing = call->caller->standing};
    CLEANUP(policy_free) struct policy resolved = {0};
    bool is_public = false;
    json_t *allow = egress_describe(&example, &resolved, &is_public);

    const struct policy *policy = &call->caller->policy;
    // clang-format off
    return json_pack("{s:o, s:o, s:b, s:b, s:[s*, s*], s:{s:f, s:I, s:I, s:I}, s:{s:I, s:I}}",
        "name", json_from_bytes(span_of_string(policy->name)),
        "allow", allow,
        "public", is_public,
        "docker", policy->allows_docker,
        "isolation",
            policy->allows_namespace ? isolation_namespace.name : NULL,
            policy->allows_vm ? isolation_vm.name : NULL,
        "limits",
            "cpus", policy->limits.cpus,
            "memory_mb", (json_int_t)policy->limits.memory_mb,
            "disk_mb", (json_int_t)policy->limits.disk_mb,
            "pids", (json_int_t)policy->limits.pids,
        "quota",
            "running", (json_int_t)policy->quota_running,
            "stored", (json_int_t)policy->quota_stored);
    // clang-format on
}

int tool_catalog(struct call *call, struct err *err)
{
    /* These two wait, so they come before all that is borrowed. */
    if (catalog_look_at_all(call->runtime, call->caller->owner, err) < 0)
        json_array_append_new(call_warnings(call),
                              json_sprintf("The images, templates and snapshots may be incomplete "
                                           "or out of date. %s",
                                           err->message));
    json_t *volumes = list_entries(call, ENTRY_VOLUME, describe_volume);
    // clang-format off
    if (call_set(call, err, "{s:o, s:o, s:o, s:o, s:o, s:o}",
            "images", list_images(call),
            "templates", templates_describe(call->runtime),
            "snapshots", list_entries(call, ENTRY_SNAPSHOT, describe_snapshot),
            "volumes", volumes,
            "secrets", list_secrets(call),
            "policy", describe_policy(call)) < 0)
        return -1;
    // clang-format on

    const char *key;
    json_t *value;
    json_object_foreach(call->result, key, value) {
        buf_printf(&call->text, "%s%s: ", call->text.length > 0 ? "\n" : "", key);
        json_append(&call->text, value);
    }
    return 0;
}
