#include "mcp-server/runner/relayed.h"

#include <stdio.h>

#include "mcp-server/server.h"
#include "runtime/base/clock.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/cluster.h"

#define RETRY_AFTER_SECONDS 2

int relayed_accept(const struct runtime *runtime, json_t *vouched, json_t **out_record,
                   struct err *err)
{
    const struct credentials *all = server_of(runtime)->credentials;
    const char *id = json_get_string(vouched, "id");
    json_t *own = id && !json_has(vouched, "lent") ? credentials_get(all, id) : NULL;
    if (own && json_equal(json_object_get(own, "hash"), json_object_get(vouched, "hash"))) {
        *out_record = json_incref(own);
        return 0;
    }

    /* What is for one sandbox is kept where that is, so nobody else can vouch for it. */
    const char *owner = json_get_string(vouched, "owner");
    if (!id || !owner || strlen(owner) > SANDBOX_OWNER_MAX || json_has(vouched, "sandbox") ||
        credential_is_link(vouched) || credential_is_code(vouched) ||
        !json_is_object(json_object_get(vouched, "standing")))
        return err_set(err, ERR_DENIED, "The token is wrong, has expired or was revoked.");
    if (json_object_set_new(vouched, "lent", json_true()) < 0)
        return err_no_memory(err);
    *out_record = json_incref(vouched);
    return 0;
}

void relayed_set_terms(struct caller *caller, json_t *terms)
{
    struct caller_relay *relay = &caller->relay;
    json_decref(relay->terms);
    relay->terms = json_incref(terms);
    caller->has_created = json_get_bool(terms, "has_created");

    /* A front uses a link for one client after another. */
    if (relay->usual_default[0] != '\0')
        memcpy(caller->default_sandbox, relay->usual_default, sizeof(relay->usual_default));
    const char *name = json_get_string(terms, "default");
    if (name && !caller->is_limited) {
        memcpy(relay->usual_default, caller->default_sandbox, sizeof(relay->usual_default));
        snprintf(caller->default_sandbox, sizeof(caller->default_sandbox), "%s", name);
    }
}

void relayed_note(struct caller *caller, const char *key, json_t *value)
{
    if (caller->is_relayed && !caller->relay.note)
        caller->relay.note = json_object();
    json_object_set_new(caller->relay.note, key, value);
}

json_t *relayed_take_note(struct caller *caller)
{
    return TAKE(caller->relay.note);
}

bool call_has_looked(const struct call *call, const char *name)
{
    return !call->caller->is_relayed ||
           json_member_is(call->caller->relay.terms, "unclaimed", name);
}

/* The front passes the error on only if it finds the sandbox nowhere else. */
static int report_missing(const struct call *call, const char *name, struct err *err)
{
    relayed_note(call->caller, "missing", json_string(name));
    if (strcmp(name, call->caller->default_sandbox) == 0)
        relayed_note(call->caller, "is_default", json_true());
    err->code = ERR_UNAVAILABLE;
    err->retry_after_seconds = RETRY_AFTER_SECONDS;
    return -1;
}

int call_locate(const struct call *call, const char *name, struct sandbox **out_sandbox,
                struct err *err)
{
    const char *owner = call->caller->owner;
    int64_t deadline_ms = call->deadline_ms ?: clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS;
    if (cluster_find(call->runtime, owner, name, deadline_ms, out_sandbox, err) < 0)
        return -1;
    if (*out_sandbox || !cluster_is_joined(call->runtime))
        return 0;
    if (!call_has_looked(call, name)) {
        err_record(err, ERR_UNAVAILABLE, "Sandbox \"%s\" is moving to another runner.", name);
        return report_missing(call, name, err);
    }
    if (cluster_fetch(call->runtime, owner, name, out_sandbox, err) < 0) {
        if (err->code != ERR_CONFLICT)
            return -1;
        if (call->caller->is_relayed)
            err_record(
                err, err->code,
                "%s That runner doesn't answer. The sandbox is back with its files when it does.",
                err->message);
        return report_missing(call, name, err);
    }

    /* The shared place knows every name, but not every id. */
    struct sandbox_id id;
    const char *absent = json_get_string(call->caller->relay.terms, "absent");
    if (*out_sandbox || !absent || sandbox_id_parse(name, &id) < 0)
        return 0;
    return err_set_retry(
        err, ERR_UNAVAILABLE, RETRY_AFTER_SECONDS,
        "Sandbox %s is on no runner that answers, and runner %s is down. If it is there, "
        "it is back with its files when that runner is.",
        name, absent);
}

void call_report_departure(const struct call *call, const struct err *failure)
{
    const struct sandbox *sandbox = call->sandbox;
    if (sandbox && (sandbox->is_leaving || sandbox->has_left) && failure->code == ERR_UNAVAILABLE &&
        !call->has_run && call->step == 0)
        relayed_note(call->caller, "missing", json_string(sandbox->id.text));
}

json_t *relayed_list_names(const struct runtime *runtime, const char *owner, size_t most)
{
    json_t *names = json_array();
    size_t count = 0;
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (strcmp(sandbox->owner, owner) == 0 && count++ < most)
            json_array_append_new(names, json_string(sandbox->name));
    return json_pack("{s:o, s:I}", "names", names, "count", (json_int_t)count);
}

json_t *call_list_names(const struct call *call)
{
    struct caller *caller = call->caller;
    if (!caller->is_relayed)
        return relayed_list_names(call->runtime, caller->owner, SIZE_MAX);
    if (json_has(caller->relay.terms, "names"))
        return json_incref(caller->relay.terms);
    relayed_note(caller, "wants_names", json_true());
    return NULL;
}

int call_check_volumes_here(const struct call *call, json_t *volumes, struct err *err)
{
    struct caller *caller = call->caller;
    if (!caller->is_relayed || json_get_bool(caller->relay.terms, "knows_volumes"))
        return 0;
    size_t index;
    const json_t *volume;
    json_array_foreach(volumes, index, volume) {
        if (!volume_find(call->runtime, caller->owner, json_get_string(volume, "name") ?: "")) {
            relayed_note(caller, "volumes", json_incref(volumes));
            return err_set(err, ERR_UNAVAILABLE,
                           "The workspace's toolchains are on another runner.");
        }
    }
    return 0;
}

int call_check_cluster(const struct call *call, struct err *err)
{
    struct caller *caller = call->caller;
    if (!caller->is_relayed)
        return 0;
    if (cluster_check_room(call->runtime, 1, err) < 0) {
        relayed_note(caller, "is_full", json_true());
        return -1;
    }

    struct sandbox_holdings all = sandbox_count_holdings(call->runtime, caller->owner);
    all.running += (uint64_t)json_get_integer(caller->relay.terms, "running");
    all.sandboxes += (uint64_t)json_get_integer(caller->relay.terms, "stored");
    return sandbox_check_holdings(&all, &caller->policy, 1, 1, err);
}
