#include "mcp-server/runner/offer.h"

#include "mcp-server/rpc/refusal.h"
#include "runtime/base/clock.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/catalog.h"
#include "runtime/cluster/cluster.h"

#define SANDBOXES_PER_KEPT_MS 20

/*
 * Every creation in the cluster costs each runner an offer, and its counts take walks over all
 * sandboxes. So they are kept until one is added or removed, and for longer the more there are.
 * A stop or a wake shows that much later.
 */
static struct {
    uint64_t registry_changes;
    bool is_draining;
    int64_t until_ms;
    json_t *room;
    json_t *holdings; /* by owner */
} kept;

static void refresh(struct runtime *runtime)
{
    int64_t now_ms = clock_monotonic_ms();
    if (kept.room && now_ms < kept.until_ms && kept.registry_changes == runtime->registry_changes &&
        kept.is_draining == cluster_is_draining(runtime))
        return;

    struct err refusal;
    bool is_full =
        runtime_check_usable(runtime, &refusal) < 0 || cluster_check_room(runtime, 1, &refusal) < 0;
    json_decref(kept.room);
    json_decref(kept.holdings);
    kept.room = json_pack("{s:f, s:o*}", "load", cluster_load(runtime), "refusal",
                          is_full ? local_error(&refusal) : NULL);
    kept.holdings = json_object();
    kept.registry_changes = runtime->registry_changes;
    kept.is_draining = cluster_is_draining(runtime);
    kept.until_ms = now_ms + (int64_t)(sandbox_count_running(runtime) / SANDBOXES_PER_KEPT_MS);
}

/* Borrowed, or NULL. */
static json_t *holdings_of(struct runtime *runtime, const char *owner)
{
    if (!json_has(kept.holdings, owner)) {
        struct sandbox_holdings held = sandbox_count_holdings(runtime, owner);
        json_object_set_new(kept.holdings, owner,
                            json_pack("{s:I, s:I}", "running", (json_int_t)held.running, "stored",
                                      (json_int_t)held.sandboxes));
    }
    return json_object_get(kept.holdings, owner);
}

static bool is_repeat(struct server *server, const struct caller *caller, const json_t *question)
{
    struct request_id ticket;
    if (json_has(question, "key"))
        return request_keys_know(server->request_keys, caller, json_get_span(question, "key"));
    return json_get_request_id(question, "ticket", &ticket) == 0 &&
           registry_find_created_by(&server->runtime, caller->owner, &ticket);
}

static bool has_volume(struct runtime *runtime, const struct caller *caller, const json_t *volumes)
{
    size_t index;
    const json_t *volume;
    json_array_foreach(volumes, index, volume) {
        if (volume_find(runtime, caller->owner, json_get_string(volume, "name") ?: ""))
            return true;
    }
    return false;
}

json_t *offer_make(struct server *server, const struct caller *caller, json_t *question)
{
    struct runtime *runtime = &server->runtime;
    json_t *arguments = json_object_get(question, "arguments");
    const json_t *volumes = json_object_get(arguments, "volumes")
                                ?: json_object_get(caller->policy.defaults, "volumes");
    if (!json_has(arguments, "image") && !json_has(arguments, "template") &&
        !json_has(arguments, "snapshot"))
        json_object_update_missing(arguments, caller->policy.defaults);

    bool repeats = is_repeat(server, caller, question);
    // clang-format off
    OWNED_JSON *offer = json_pack("{s:b, s:b, s:i}",
        "has", repeats || has_volume(runtime, caller, volumes),
        "is_repeat", repeats,
        "nearness", (int)catalog_nearness(runtime, caller->owner, arguments));
    // clang-format on
    refresh(runtime);
    if (json_object_update(offer, kept.room) < 0 ||
        json_object_update(offer, holdings_of(runtime, caller->owner)) < 0)
        return NULL;
    return TAKE(offer);
}
