#include "runtime/gateway/tenant.h"

#include "runtime/gateway/secrets/secret.h"

/* Every response is searched for them all. Past these, nothing more is recorded. */
#define EXPOSED_MAX 256

/* Most sandboxes have the same few policies, so each set of layers is compiled once. */
struct shared_rules {
    struct list link;
    json_t *layers;
    struct access *access;
    size_t users;
};

struct list tenants = {&tenants, &tenants};
static struct list all_rules = {&all_rules, &all_rules};

static int rules_take(json_t *layers, const struct access **out_access, struct err *err)
{
    list_for_each(struct shared_rules, rules, &all_rules, link) {
        if (json_equal(rules->layers, layers)) {
            rules->users++;
            *out_access = rules->access;
            return 0;
        }
    }

    OWNED struct shared_rules *rules = calloc(1, sizeof(*rules));
    if (!rules)
        return err_no_memory(err);
    if (access_new(layers, &rules->access, err) < 0)
        return -1;
    rules->layers = json_incref(layers);
    rules->users = 1;
    *out_access = rules->access;
    list_append(&all_rules, &TAKE(rules)->link);
    return 0;
}

static void rules_release(const struct access *access)
{
    list_for_each(struct shared_rules, rules, &all_rules, link) {
        if (rules->access == access && --rules->users == 0) {
            list_remove(&rules->link);
            access_free(rules->access);
            json_decref(rules->layers);
            free(rules);
        }
    }
}

struct tenant *tenant_find(const char *id)
{
    list_for_each(struct tenant, tenant, &tenants, link)
        if (strcmp(tenant->id.text, id) == 0)
            return tenant;
    return NULL;
}

static struct tenant *tenant_new(const struct sandbox_id *id)
{
    struct tenant *tenant = calloc(1, sizeof(*tenant));
    if (!tenant)
        return NULL;
    tenant->id = *id;
    tenant->references = 1;
    list_init(&tenant->connections);
    stand_ins_load(&tenant->stand_ins, id);
    list_append(&tenants, &tenant->link);
    return tenant;
}

static void drop_settings(struct tenant *tenant)
{
    rules_release(tenant->access);
    json_decref(tenant->instance);
    json_decref(tenant->owner);
    json_decref(tenant->grants.names);
}

static int start_recording(struct tenant *tenant, const json_t *request, struct err *err)
{
    const json_t *limits = json_object_get(request, "record");
    if (!limits)
        return 0;
    recordings_set_limits((uint64_t)json_get_integer(limits, "sandbox_mb") * MIB,
                          (uint64_t)json_get_integer(limits, "total_mb") * MIB);
    if (tenant->recording)
        return 0;
    return recording_open_or_create(&tenant->id, json_get_string(request, "owner") ?: "",
                                    &tenant->recording, err);
}

static int start_playback(struct tenant *tenant, const json_t *request, struct err *err)
{
    if (tenant->player || !json_has(request, "playback"))
        return 0;
    struct sandbox_id source;
    if (sandbox_id_parse(json_get_string(request, "playback") ?: "", &source) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"playback\" is not a sandbox's id.");
    return player_new(&tenant->id, &source, json_get_string(request, "owner") ?: "",
                      &tenant->player, err);
}

int tenant_set(const struct sandbox_id *id, const json_t *request, struct tenant **out_tenant,
               struct err *err)
{
    json_t *layers = json_object_get(request, "layers");
    json_t *instance = json_object_get(request, "instance");
    json_t *secrets = json_object_get(request, "secrets");
    if (!json_is_array(layers) || !instance || (secrets && !json_is_array(secrets)))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"set\" needs an instance, and arrays of layers and secrets.");

    struct tenant *tenant = tenant_find(id->text) ?: tenant_new(id);
    if (!tenant)
        return err_no_memory(err);
    if (start_recording(tenant, request, err) < 0 || start_playback(tenant, request, err) < 0)
        return -1;

    OWNED_JSON *rules = tenant->player ? player_layers(tenant->player) : json_incref(layers);
    const struct access *access;
    if (!rules)
        return err_no_memory(err);
    if (rules_take(rules, &access, err) < 0)
        return -1;

    drop_settings(tenant);
    tenant->access = access;
    tenant->instance = json_incref(instance);
    tenant->owner = json_incref(json_object_get(request, "owner"));
    tenant->grants.owner = json_get_string(request, "owner") ?: "";
    tenant->grants.names = json_incref(secrets);
    tenant_note_exposed(tenant);
    *out_tenant = tenant;
    return 0;
}

void tenant_note_exposed(struct tenant *tenant)
{
    struct buf *values = &tenant->exposed.values;
    for (size_t i = 0; tenant->recording && i < json_array_size(tenant->grants.names); i++) {
        const struct secret *secret = secrets_granted(&tenant->grants, i);
        size_t known_bytes = values->length;
        if (secret && secret->exposed && !values->failed)
            mask_add(&tenant->exposed, buf_span(&secret->value));
        tenant->exposed_count += values->length > known_bytes;
        values->failed |= tenant->exposed_count > EXPOSED_MAX;
    }
}

void tenant_hold(struct tenant *tenant)
{
    tenant->references++;
}

void tenant_release(struct tenant *tenant)
{
    if (--tenant->references > 0)
        return;
    drop_settings(tenant);
    recording_close(&tenant->recording);
    player_free(tenant->player);
    mask_free(&tenant->exposed);
    stand_ins_free(&tenant->stand_ins);
    free(tenant);
}
