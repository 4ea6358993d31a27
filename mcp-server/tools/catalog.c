/* snapshot_create and catalog_delete, and who may use what the catalog has. */
#include "mcp-server/tools/catalog.h"

#include "mcp-server/access/caller.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/catalog.h"
#include "runtime/sandbox/standing.h"

/* What a call keeps of its time for the work that needs the files. */
#define AFTER_FETCH_MS 10000

static int check_policy(const struct call *call, const struct catalog_entry *entry,
                        bool (*test)(const json_t *, const json_t *), struct err *err)
{
    const char *choice = json_get_string(entry->standing, "choice");
    if (test(call->caller->standing, entry->standing))
        return 0;
    return err_set(err, ERR_DENIED,
                   "The %s \"%s\" was made %s%s, and this connection works under another policy. "
                   "Make one of your own, under another name.",
                   entry_kind_name(entry->kind), entry_label(entry).text,
                   choice ? "with --policy " : "without --policy", choice ?: "");
}

int call_claim_entry(const struct call *call, const struct catalog_entry *entry, struct err *err)
{
    if (call->caller->is_limited)
        return err_set(err, ERR_DENIED, "This token works only in sandbox %s.",
                       call->caller->default_sandbox);
    if (check_policy(call, entry, standing_includes, err) < 0)
        return -1;
    if (caller_is_kept_from(call->caller, call->runtime, entry->standing))
        return err_set(err, ERR_DENIED,
                       "The %s \"%s\" was made under policy \"%s\", and this token works under "
                       "another. Use the token that made it.",
                       entry_kind_name(entry->kind), entry_label(entry).text,
                       standing_bound(&call->runtime->config, entry->standing));
    return 0;
}

int call_claim_volumes(const struct call *call, const json_t *request, struct err *err)
{
    size_t index;
    const json_t *item;
    json_array_foreach(request, index, item) {
        const struct catalog_entry *volume =
            volume_find(call->runtime, call->caller->owner, json_get_string(item, "name"));
        if (volume && call_claim_entry(call, volume, err) < 0)
            return -1;
    }
    return 0;
}

json_t *call_warnings(struct call *call)
{
    return call->warnings = call->warnings ?: json_array();
}

/* A stream has no deadline. */
int call_fetch_entry(struct call *call, struct catalog_entry *entry, struct err *err)
{
    const struct progress progress = progress_into(call->progress);
    const struct catalog_wait wait = {
        call->deadline_ms > 0 ? call->deadline_ms - AFTER_FETCH_MS : FIBER_FOREVER, &progress};
    int result = catalog_await(entry, &wait, err);
    call->progress[0] = '\0';
    if (result == 0 && entry->warnings)
        json_array_extend(call_warnings(call), entry->warnings);
    return result;
}

int call_find_snapshot(struct call *call, const char *name, struct catalog_entry **out_snapshot,
                       struct err *err)
{
    OWNED_ENTRY *snapshot = NULL;
    const char *owner = call->caller->owner;
    if (catalog_look_for(call->runtime, ENTRY_SNAPSHOT, owner, name, call_warnings(call), err) <
            0 ||
        snapshot_find_known(call->runtime, owner, name, &snapshot, err) < 0 ||
        call_claim_entry(call, snapshot, err) < 0 || call_fetch_entry(call, snapshot, err) < 0)
        return -1;
    *out_snapshot = TAKE(snapshot);
    return 0;
}

int call_check_same_image(const struct call *call, const struct catalog_entry *snapshot,
                          struct err *err)
{
    if (machine_has_same_image(call->sandbox->machine, snapshot->snapshot.machine))
        return 0;
    return err_set(
        err, ERR_CONFLICT,
        "Snapshot %s was taken on another image (%s) than sandbox \"%s\" has. To look at "
        "it, pass it to sandbox_create.",
        entry_label(snapshot).text, machine_image_name(snapshot->snapshot.machine),
        call->sandbox->name);
}

/* NAME stands for the latest version, so adding one changes what its other users get. */
int call_claim_snapshot_name(const struct call *call, const char *name, struct err *err)
{
    if (name[strspn(name, "0123456789")] == '\0')
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"%s\" would be taken for a step. Give the snapshot a name with a letter.",
                       name);

    OWNED_ENTRY_LIST versions = {0};
    if (catalog_look(call->runtime, call->caller->owner, err) < 0 ||
        catalog_select(call->runtime, ENTRY_SNAPSHOT, call->caller->owner, name, &versions, err) <
            0)
        return -1;
    return versions.count > 0 ? call_claim_entry(call, versions.items[versions.count - 1], err) : 0;
}

int tool_snapshot_create(struct call *call, struct err *err)
{
    const char *name = json_get_string(call->arguments, "name") ?: call->sandbox->name;
    OWNED_ENTRY *snapshot = NULL;
    const struct progress progress = progress_into(call->progress);
    const struct catalog_wait wait = {call->deadline_ms, &progress};
    if (call_claim_sandbox(call, err) < 0 || call_claim_snapshot_name(call, name, err) < 0 ||
        snapshot_create(call->sandbox, &call->caller->policy, name,
                        json_get_bool(call->arguments, "memory"), &call->id, &wait, &snapshot,
                        err) < 0)
        return -1;

    struct entry_label label = entry_label(snapshot);
    bool has_memory = snapshot->snapshot.memory || json_has(snapshot->shared, "memory_runner");
    buf_printf(
        &call->text,
        "Saved the files%s of %s as snapshot %s. Pass it as \"snapshot\" to sandbox_create%s.%s",
        has_memory ? " and the memory" : "", call->sandbox->name, label.text,
        has_memory ? " to go on with its processes" : " or sandbox_rollback",
        call->sandbox->volume_count > 0 ? " It doesn't include the volumes." : "");
    return call_set(call, err, "{s:s, s:s, s:I}", "snapshot", label.text, "name", snapshot->name,
                    "version", (json_int_t)snapshot->snapshot.version);
}

static int delete_all(struct call *call, const struct entry_list *entries, json_t *deleted,
                      struct err *err)
{
    for (size_t i = 0; i < entries->count; i++)
        if (check_policy(call, entries->items[i], standing_oversees, err) < 0)
            return -1;

    for (size_t i = 0; i < entries->count; i++) {
        struct entry_label label = entry_label(entries->items[i]);
        if (entry_delete(entries->items[i], err) < 0)
            return i == 0 ? -1 : err_wrap(err, "Deleted %zu, and then failed on %s", i, label.text);
        buf_printf(&call->text, "%s %s", i == 0 ? "Deleted" : ",", label.text);
        if (json_array_append_new(deleted, json_string(label.text)) < 0)
            return err_no_memory(err);
    }
    return 0;
}

static int delete_image(struct call *call, const char *name, json_t *deleted, struct err *err)
{
    if (strcmp(name, "host") == 0)
        return err_set(err, ERR_DENIED, "The image \"host\" is built in, and can't be deleted.");
    if (images_delete(call->runtime, call->caller->owner, name, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    buf_printf(&call->text, "Deleted %s", name);
    return json_array_append_new(deleted, json_string(name)) < 0 ? err_no_memory(err) : 0;
}

static int delete_entries(struct call *call, enum entry_kind kind, const char *name,
                          json_t *deleted, struct err *err)
{
    OWNED_ENTRY_LIST entries = {0};
    if (kind == ENTRY_SNAPSHOT && catalog_look(call->runtime, call->caller->owner, err) < 0)
        return -1;
    return catalog_select(call->runtime, kind, call->caller->owner, name, &entries, err)
               ?: delete_all(call, &entries, deleted, err);
}

int tool_catalog_delete(struct call *call, struct err *err)
{
    const char *kind = json_get_string(call->arguments, "kind");
    const char *name = json_get_string(call->arguments, "name");
    enum entry_kind entry_kind = strcmp(kind, "volume") == 0 ? ENTRY_VOLUME : ENTRY_SNAPSHOT;
    OWNED_JSON *deleted = json_array();
    if ((strcmp(kind, "image") == 0 ? delete_image(call, name, deleted, err)
                                    : delete_entries(call, entry_kind, name, deleted, err)) < 0)
        return -1;
    if (json_array_size(deleted) == 0)
        buf_printf(&call->text, "Nothing to delete: you have no %s named \"%s\"", kind, name);
    buf_append_byte(&call->text, '.');
    if (json_array_size(deleted) == 0 && strcmp(kind, "image") == 0)
        images_suggest(&call->text, call->runtime, call->caller->owner, name);
    return call_set(call, err, "{s:O}", "deleted", deleted);
}
