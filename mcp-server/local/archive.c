/* The operator lists the archive's objects, and makes new sandboxes from them. */
#include "runtime/archive/archive.h"
#include "mcp-server/local/local.h"
#include "mcp-server/tools/tools.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/oci/foreign.h"
#include "runtime/sandbox/egress.h"

struct listing {
    struct buf memory;
    const struct object_entry *entries; /* the newest first */
    size_t count;
};

static void listing_free(struct listing *listing)
{
    buf_free(&listing->memory);
}

static int compare_ages(const void *a, const void *b)
{
    uint64_t first = ((const struct object_entry *)a)->modified_ms;
    uint64_t second = ((const struct object_entry *)b)->modified_ms;
    return (first < second) - (first > second);
}

static int fetch_listing(struct runtime *runtime, struct listing *out, struct err *err)
{
    if (archive_list(runtime, &out->memory, err) < 0)
        return -1;
    out->entries = (const struct object_entry *)out->memory.data;
    out->count = out->memory.length / sizeof(*out->entries);
    if (out->count > 0)
        qsort(out->memory.data, out->count, sizeof(*out->entries), compare_ages);
    return 0;
}

static struct object_origin origin_of(const struct object_key *key)
{
    struct object_key same;
    struct object_origin origin = {0};
    object_key_parse(span_of_string(key->text), &same, &origin);
    return origin;
}

static int do_list(struct local_client *client, struct err *err)
{
    CLEANUP(listing_free) struct listing listing = {0};
    if (fetch_listing(&client->server->runtime, &listing, err) < 0)
        return -1;

    OWNED_JSON *archives = json_array();
    for (size_t i = 0; i < listing.count; i++) {
        const struct object_entry *entry = &listing.entries[i];
        struct object_origin origin = origin_of(&entry->key);
        // clang-format off
        if (json_array_append_new(archives, json_pack("{s:s, s:s, s:s, s:I, s:s}",
                "id", origin.id.text,
                "name", origin.name,
                "archived", clock_format((int64_t)entry->modified_ms).text,
                "bytes", (json_int_t)entry->size_bytes,
                "object", entry->key.text)) < 0)
            return err_no_memory(err);
        // clang-format on
    }
    local_accept(client, json_pack("{s:O, s:s}", "archives", archives, "place",
                                   archive_place(&client->server->runtime).text));
    return 0;
}

static int find_object(struct runtime *runtime, const char *id, struct object_key *out_key,
                       struct err *err)
{
    if (object_key_parse(span_of_string(id), out_key, NULL) == 0)
        return 0;
    CLEANUP(listing_free) struct listing listing = {0};
    if (fetch_listing(runtime, &listing, err) < 0)
        return -1;
    for (size_t i = 0; i < listing.count; i++) {
        if (strcmp(origin_of(&listing.entries[i].key).id.text, id) == 0) {
            *out_key = listing.entries[i].key;
            return 0;
        }
    }
    for (size_t i = 0; i < listing.count; i++) {
        struct object_origin origin = origin_of(&listing.entries[i].key);
        if (strcmp(origin.name, id) == 0)
            return err_set(err, ERR_NOT_FOUND,
                           "\"%s\" is a name, not an id. For the newest archive of that name: "
                           "paddock archive restore %s",
                           id, origin.id.text);
    }
    return err_set(err, ERR_NOT_FOUND,
                   "No archive has the id \"%.100s\" in %s. See: paddock archive list", id,
                   archive_place(runtime).text);
}

static int check_as_arguments(json_t *given, json_t **out_arguments, struct err *err)
{
    const struct tool *tool = tool_find("sandbox_create", false, err);
    return tool ? tool_check_arguments(tool, given, out_arguments, err) : -1;
}

struct adoption {
    const struct policy *policy;
    json_t *description;
    json_t *arguments;
    json_t *allow;
};

static int adopt_settings(struct sandbox_settings *settings, void *context, struct err *err UNUSED)
{
    const struct adoption *adoption = context;
    const json_t *arguments = adoption->arguments;
    const struct limits *usual = &sandbox_default_settings.limits;
    settings->limits = (struct limits){
        .cpus = json_has(arguments, "cpus") ? json_get_number(arguments, "cpus") : usual->cpus,
        .memory_mb = (uint64_t)json_get_integer(arguments, "memory_mb") ?: usual->memory_mb,
        .disk_mb = (uint64_t)json_get_integer(arguments, "disk_mb") ?: usual->disk_mb,
        .pids = (uint64_t)json_get_integer(arguments, "pids") ?: usual->pids,
    };
    limits_lower_to(&settings->limits, &adoption->policy->limits);
    settings->auto_stop_minutes = json_get_number(arguments, "auto_stop_minutes");
    settings->undo &= json_get_bool(arguments, "undo");
    settings->labels = json_object_get(arguments, "labels") ?: settings->labels;
    settings->allow = adoption->allow;
    return 0;
}

static void adoption_free(struct adoption *adoption)
{
    json_decref(adoption->description);
    json_decref(adoption->arguments);
    json_decref(adoption->allow);
}

/* Anyone who can write to the archive may have written the description. */
static int read_adoption(const struct local_client *client, const struct object_key *key,
                         struct adoption *out, json_t *warnings, struct err *err)
{
    struct runtime *runtime = &client->server->runtime;
    if (archive_peek(runtime, key, &out->description, err) < 0)
        return err_wrap(err, "%s in %s", key->text, archive_place(runtime).text);
    json_t *settings = json_object_get(out->description, "sandbox");
    if (!json_is_object(settings))
        return err_set(err, ERR_INVALID_ARGUMENT, "That object is not a sandbox's archive.");
    if (check_as_arguments(settings, &out->arguments, err) < 0)
        return err_wrap(err, "The archive's settings can't be used");

    const json_t *wanted = json_object_get(out->arguments, "allow");
    if (!wanted ||
        egress_check_allow(runtime, client->caller.standing, wanted, &out->allow, err) == 0)
        return 0;
    err_prepend(err, "It has no network, since its \"allow\" was refused");
    json_array_append_new(warnings, json_from_bytes(span_of_string(err->message)));
    out->allow = json_array();
    return out->allow ? 0 : err_no_memory(err);
}

static int complete(struct sandbox *sandbox, struct adoption *adoption, struct err *err)
{
    OWNED_JSON *description = NULL;
    if (archive_import(sandbox, &description, err) < 0)
        return -1;
    if (!json_equal(description, adoption->description))
        return err_set(err, ERR_CONFLICT, "The object changed while it was read. Try again.");

    /* The update's record is the first that lasts. */
    sandbox->ephemeral = false;
    return sandbox_update(sandbox, adopt_settings, adoption, err);
}

static int begin(const struct local_client *client, const struct object_key *key,
                 struct adoption *adoption, struct sandbox **out_sandbox, struct err *err)
{
    struct runtime *runtime = &client->server->runtime;
    struct object_origin origin = origin_of(key);
    OWNED_JSON *given =
        json_pack("{s:O*, s:o*}", "isolation", json_object_get(client->hello, "isolation"), "name",
                  json_incref(json_object_get(client->hello, "name"))
                      ?: strcmp(origin.name, origin.id.text) != 0 ? json_string(origin.name)
                                                                  : NULL);
    OWNED_JSON *checked = NULL;
    OWNED_JSON *env = json_copy(json_object_get(adoption->arguments, "env")) ?: json_object();
    OWNED_JSON *lineage = json_pack("{s:s, s:s}", "archive", origin.id.text, "object", key->text);
    OWNED_JSON *labels = json_object();
    if (!given || !env || !lineage || !labels)
        return err_no_memory(err);
    if (check_as_arguments(given, &checked, err) < 0)
        return -1;

    struct sandbox_spec spec = {
        .owner = client->caller.owner,
        .policy = &client->caller.policy,
        .name = json_get_string(checked, "name"),
        .request = request_id_new(),
        .ephemeral = true,
        .settings = sandbox_default_settings,
        .env = env,
        .lineage = lineage,
        .standing = client->caller.standing,
    };
    spec.settings.undo = !runtime->facts.freezes_trees_slowly;
    spec.settings.labels = labels;

    /* From the pin to the sandbox that holds it, nothing waits. */
    struct image_asker asker = {spec.owner, spec.policy, .standing = spec.standing};
    OWNED_JSON *machine = NULL;
    if (adopt_settings(&spec.settings, adoption, err) < 0 ||
        foreign_machine_adopt(runtime, &asker, json_object_get(adoption->description, "machine"),
                              &machine, err) < 0 ||
        machine_choose_isolation(&machine, json_get_string(checked, "isolation"), spec.policy,
                                 err) < 0 ||
        (machine_is_host(machine) && runtime_image(runtime, &spec.first_image, err) < 0))
        return -1;
    spec.machine = machine;
    return sandbox_create_archived(runtime, &spec, key, out_sandbox, err);
}

static int do_restore(struct local_client *client, struct err *err)
{
    struct object_key key;
    OWNED_SANDBOX *sandbox = NULL;
    OWNED_JSON *warnings = json_array();
    CLEANUP(adoption_free) struct adoption adoption = {.policy = &client->caller.policy};
    if (find_object(&client->server->runtime, json_get_string(client->hello, "id") ?: "", &key,
                    err) < 0 ||
        read_adoption(client, &key, &adoption, warnings, err) < 0 ||
        begin(client, &key, &adoption, &sandbox, err) < 0)
        return -1;

    if (complete(sandbox, &adoption, err) < 0) {
        struct err second;
        if (sandbox_delete(sandbox, &second) < 0)
            log_line("delete %s: %s", sandbox->id.text, second.message);
        return -1;
    }
    archive_add_warnings(sandbox, warnings);
    local_accept(client, json_pack("{s:s, s:s, s:O*}", "sandbox", sandbox->id.text, "name",
                                   sandbox->name, "warnings", warnings));
    return 0;
}

int local_serve_archive(struct local_client *client, struct err *err)
{
    const char *action = json_get_string(client->hello, "action") ?: "";
    if (strcmp(action, "list") == 0)
        return do_list(client, err);
    if (strcmp(action, "restore") == 0)
        return do_restore(client, err);
    return err_set(err, ERR_INVALID_ARGUMENT, "\"action\" must be list or restore.");
}
