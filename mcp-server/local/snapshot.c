/* The streams "export" and "import": a snapshot as a bundle. */
#include "mcp-server/local/file.h"
#include "mcp-server/tools/catalog.h"
#include "mcp-server/tools/tools.h"
#include "runtime/catalog/bundles.h"

/* Each lasts as long as its client likes, and must leave room for other owners and for archives. */
#define SHIPMENTS_MAX 4
#define OWNER_SHIPMENTS_MAX 2

struct shipment {
    struct local_client *client;
    struct call call;
    struct local_frames frames;
    bool is_accepted;
    json_t *end;
    struct list link;
};

static struct list shipments = {&shipments, &shipments};

static void accept_shipment(struct shipment *shipment, json_t *members)
{
    local_accept(shipment->client, members);
    local_frames_open(&shipment->frames, shipment->client);
    shipment->is_accepted = true;
}

static int export(struct shipment *shipment, struct err *err)
{
    const char *name = json_get_string(shipment->client->hello, "name");
    OWNED_ENTRY *snapshot = NULL;
    OWNED_BUNDLE_READER *reader = NULL;
    if (!name)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"name\" must name a snapshot.");
    if (call_find_snapshot(&shipment->call, name, &snapshot, err) < 0 ||
        snapshot_export(snapshot, &reader, err) < 0)
        return -1;
    accept_shipment(shipment, json_pack("{s:s}", "snapshot", entry_label(snapshot).text));

    uint64_t sent_bytes = 0;
    struct span piece;
    do {
        if (local_frames_await_room(&shipment->frames, transfer_stall_deadline_ms(), err) < 0 ||
            bundle_read(reader, transfer_stall_deadline_ms(), &piece, err) < 0)
            return -1;
        local_frames_send(&shipment->frames, FRAME_STDOUT, piece);
        sent_bytes += piece.length;
    } while (piece.length > 0);
    json_t *warnings = call_warnings(&shipment->call);
    if (snapshot->snapshot.memory || json_has(snapshot->shared, "memory_runner"))
        json_array_append_new(
            warnings,
            json_string("The bundle has the snapshot's files, and leaves out its memory."));
    shipment->end = json_pack("{s:s, s:I, s:s, s:O*}", "snapshot", entry_label(snapshot).text,
                              "bytes", (json_int_t)sent_bytes, "sha256", bundle_reader_hash(reader),
                              "warnings", json_array_size(warnings) > 0 ? warnings : NULL);
    return 0;
}

/* What comes from a bundle must be what a call could have given. `out_value` is a new reference. */
static int check_argument(const char *tool_name, const char *key, json_t *value, json_t **out_value,
                          struct err *err)
{
    const struct tool *tool = tool_find(tool_name, false, err);
    OWNED_JSON *given = json_pack("{s:O}", key, value);
    OWNED_JSON *checked = NULL;
    if (!tool || (given && tool_check_arguments(tool, given, &checked, err) < 0))
        return -1;
    *out_value = json_incref(json_object_get(checked, key));
    return *out_value ? 0 : err_set(err, ERR_INVALID_ARGUMENT, "\"%s\" is missing.", key);
}

static int claim_name(struct shipment *shipment, const json_t *source, json_t **out_name,
                      struct err *err)
{
    if (check_argument("snapshot_create", "name", json_object_get(source, "name"), out_name, err) <
        0)
        return -1;
    return call_claim_snapshot_name(&shipment->call, json_string_value(*out_name), err);
}

static int write_bundle(void *import, struct span bytes, int64_t deadline_ms, struct err *err)
{
    return snapshot_import_write(import, bytes, deadline_ms, err);
}

static int import(struct shipment *shipment, struct err *err)
{
    const struct caller *caller = shipment->call.caller;
    const json_t *hello = shipment->client->hello;
    bool is_named = json_has(hello, "name");
    OWNED_JSON *early_name = NULL;
    CLEANUP(snapshot_import_free) struct snapshot_import import = {0};
    if ((is_named && claim_name(shipment, hello, &early_name, err) < 0) ||
        snapshot_import_begin(&import, shipment->call.runtime, caller->owner, &caller->policy,
                              caller->standing, err) < 0)
        return -1;
    accept_shipment(shipment, NULL);
    if (local_frames_receive_all(&shipment->frames, write_bundle, &import, err) < 0 ||
        snapshot_import_verify(&import, transfer_stall_deadline_ms(), err) < 0)
        return -1;

    /* The name is claimed again, since another may have taken it meanwhile. */
    const json_t *description = import.result.description;
    OWNED_JSON *name = NULL;
    OWNED_JSON *env = NULL;
    if (check_argument("sandbox_create", "env", json_object_get(description, "env"), &env, err) < 0)
        return err_wrap(err, "The bundle's manifest");
    if (json_dumpb(env, NULL, 0, JSON_COMPACT) > SANDBOX_ENV_MAX_BYTES)
        return err_set(err, ERR_LIMIT, "The bundle's \"env\" is too large.");
    if (claim_name(shipment, is_named ? hello : description, &name, err) < 0)
        return is_named ? -1 : err_wrap(err, "Pass --name, since the bundle's own won't do");
    if (snapshot_import_publish(&import, json_string_value(name), env, err) < 0)
        return -1;
    shipment->end = json_pack("{s:s, s:s, s:O}", "snapshot", entry_label(import.snapshot).text,
                              "sha256", import.result.hash, "warnings", import.result.warnings);
    return 0;
}

static int check_room(const char *owner, struct err *err)
{
    int all = 0;
    int own = 0;
    list_for_each(struct shipment, other, &shipments, link) {
        all++;
        own += strcmp(other->call.caller->owner, owner) == 0;
    }
    if (all >= SHIPMENTS_MAX || own >= OWNER_SHIPMENTS_MAX)
        return err_set(err, ERR_UNAVAILABLE,
                       "Too many exports and imports are under way. Try again when one has ended.");
    return 0;
}

static int serve(struct local_client *client, int (*move)(struct shipment *, struct err *),
                 struct err *err)
{
    struct shipment shipment = {
        client, .call = {.runtime = &client->server->runtime, .caller = &client->caller}};
    if (runtime_check_usable(shipment.call.runtime, err) < 0 ||
        check_room(client->caller.owner, err) < 0)
        return -1;
    list_append(&shipments, &shipment.link);
    int result = move(&shipment, err);
    list_remove(&shipment.link);
    call_free(&shipment.call);
    if (!shipment.is_accepted)
        return result;

    OWNED_JSON *end = result < 0 ? local_error(err) : shipment.end;
    local_frames_send_end(&shipment.frames, end);
    return 0;
}

int local_serve_export(struct local_client *client, struct err *err)
{
    return serve(client, export, err);
}

int local_serve_import(struct local_client *client, struct err *err)
{
    return serve(client, import, err);
}
