#include "runtime/gateway/control.h"

#include <unistd.h>

#include "runtime/gateway/connection.h"
#include "runtime/gateway/denial.h"
#include "runtime/gateway/egress_ring.h"
#include "runtime/gateway/intake.h"
#include "runtime/gateway/traffic.h"

#define REQUEST_MAX_BYTES (8 * MIB)

static struct service *service;

static int get_sandbox(const json_t *request, struct sandbox_id *out_id, struct err *err)
{
    if (sandbox_id_parse(json_get_string(request, "sandbox") ?: "", out_id) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"sandbox\" is not a sandbox's id.");
    return 0;
}

/* Lets the connections that were ended close their sockets, before the answer says so. */
static void settle(bool any_ended)
{
    if (any_ended)
        fiber_sleep(0);
}

/* Returns whether it had connections. */
static bool evict(struct tenant *tenant)
{
    bool had_connections = tenant->connection_count > 0;
    traffic_flush(tenant);
    intake_close(tenant);
    connection_end_all(tenant);
    egress_map_clear(&tenant->entries);
    list_remove(&tenant->link);
    tenant_release(tenant);
    return had_connections;
}

static int apply(const struct sandbox_id *id, const json_t *request, struct err *err)
{
    struct tenant *tenant = tenant_find(id->text);
    bool is_restarted =
        tenant && !json_equal(tenant->instance, json_object_get(request, "instance"));
    if (tenant_set(id, request, &tenant, err) < 0)
        return -1;

    if (is_restarted) {
        intake_close(tenant);
        connection_end_all(tenant);
    }
    connection_end_disallowed(tenant);
    if (egress_map_sync(&tenant->entries, id, tenant->access, &tenant->stand_ins, err) < 0)
        return -1;
    return intake_open(tenant, err);
}

static int op_set(const json_t *request, json_t *answer UNUSED, struct err *err)
{
    struct sandbox_id id;
    if (get_sandbox(request, &id, err) < 0)
        return -1;
    int result = apply(&id, request, err);
    struct tenant *tenant = tenant_find(id.text);
    /* The old rules may allow more than the new ones, so they must not outlast a failure. */
    if (tenant)
        settle(result < 0 ? evict(tenant) : tenant->connection_count > 0);
    return result;
}

static int op_remove(const json_t *request, json_t *answer UNUSED, struct err *err)
{
    struct sandbox_id id;
    if (get_sandbox(request, &id, err) < 0)
        return -1;
    if (!json_get_bool(request, "keep_stand_ins"))
        stand_ins_remove_file(&id);
    struct tenant *tenant = tenant_find(id.text);
    settle(tenant && evict(tenant));
    return 0;
}

static bool is_listed(const char *sandbox, const void *ids)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (strcmp(json_string_value(json_array_get(ids, i)) ?: "", sandbox) == 0)
            return true;
    return false;
}

static int op_keep_only(const json_t *request, json_t *answer UNUSED, struct err *err)
{
    const json_t *ids = json_object_get(request, "sandboxes");
    if (!json_is_array(ids))
        return err_set(err, ERR_INVALID_ARGUMENT, "\"sandboxes\" is not an array.");

    bool any_ended = false;
    list_for_each(struct tenant, tenant, &tenants, link)
        if (!is_listed(tenant->id.text, ids))
            any_ended |= evict(tenant);
    stand_ins_sweep(is_listed, ids);
    egress_map_sweep(ids);
    settle(any_ended);
    return 0;
}

static int op_ping(const json_t *request, json_t *answer UNUSED, struct err *err UNUSED)
{
    /* A client's connect() returns before we have seen it. One turn of the loop catches up. */
    fiber_sleep(0);
    egress_ring_drain();
    struct tenant *tenant = tenant_find(json_get_string(request, "sandbox") ?: "");
    if (tenant)
        traffic_flush(tenant);
    return 0;
}

static int op_find_recording(const json_t *request, json_t *answer UNUSED, struct err *err)
{
    struct sandbox_id id;
    if (get_sandbox(request, &id, err) < 0)
        return -1;
    return recording_check(&id, json_get_string(request, "owner") ?: "", err);
}

static int op_remove_recording(const json_t *request, json_t *answer UNUSED, struct err *err)
{
    struct sandbox_id id;
    if (get_sandbox(request, &id, err) < 0)
        return -1;
    recordings_remove(&id);
    return 0;
}

static const struct service_op ops[] = {
    {"set", op_set},
    {"remove", op_remove},
    {"keep_only", op_keep_only},
    {"ping", op_ping},
    {"find_recording", op_find_recording},
    {"remove_recording", op_remove_recording},
    {0},
};

void control_announce_secrets(void)
{
    list_for_each(struct tenant, tenant, &tenants, link)
        tenant_note_exposed(tenant);

    OWNED_JSON *event =
        json_pack("{sssiso}", "event", "secrets", "pid", getpid(), "secrets", secrets_describe());
    if (event && service)
        service_send(service, event);
}

static void on_connected(void)
{
    control_announce_secrets();
    OWNED_JSON *event = json_pack("{ssso}", "event", "recordings", "sandboxes", recordings_list());
    if (event)
        service_send(service, event);
}

int control_open(int listen_fd, struct err *err)
{
    struct service_options options = {
        .ops = ops,
        .request_max_bytes = REQUEST_MAX_BYTES,
        .one_peer = true,
        .connected = on_connected,
    };
    if (service_open(listen_fd, &options, &service, err) < 0)
        return -1;
    denial_open(service);
    traffic_open(service);
    return 0;
}
