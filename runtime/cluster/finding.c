/* Where a sandbox is: here, on its way, or with another runner. */
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/cluster/state.h"

#define FETCH_ATTEMPTS 4

static struct shared_path path_in(const char *folder, const char *id, char separator, int64_t move)
{
    struct shared_path path;
    snprintf(path.text, sizeof(path.text), "%s/%.20s%c%" PRId64, folder, id, separator, move);
    return path;
}

struct shared_path offer_path(const char *id, int64_t move)
{
    return path_in(LEAVING_FOLDER, id, '.', move);
}

struct shared_path trace_path(const char *id, int64_t move)
{
    return path_in("traces", id, '.', move);
}

struct shared_path move_path(const char *id, int64_t move)
{
    return path_in("moves", id, '/', move);
}

void whereabouts_free(struct whereabouts *where)
{
    json_decref(TAKE(where->offer));
    json_decref(TAKE(where->note));
}

/* An offer goes only after its move's note has come, so they are read in the other order. */
int whereabouts_find(struct runtime *runtime, const char *id, struct whereabouts *out,
                     struct err *err)
{
    struct shared_path folder;
    OWNED_JSON *moves = NULL;
    snprintf(folder.text, sizeof(folder.text), "moves/%.20s", id);
    if (shared_list(runtime, folder.text, &moves, err) < 0)
        return -1;

    int64_t move = (int64_t)json_array_size(moves);
    if (move > 0 && shared_get(runtime, move_path(id, move).text, &out->note, err) < 0)
        return -1;
    while (!json_has(out->note, "deleted")) {
        json_t *next;
        move++;
        if (shared_get(runtime, offer_path(id, move).text, &out->offer, err) < 0 ||
            shared_get(runtime, move_path(id, move).text, &next, err) < 0)
            return -1;
        if (!next)
            break;
        whereabouts_free(out);
        out->note = next;
    }
    return 0;
}

int holding_has_ended(struct runtime *runtime, const json_t *note, const char *id,
                      bool *out_has_ended, struct err *err)
{
    const char *owner = json_get_string(note, "owner") ?: "";
    if (json_has(note, "deleted"))
        *out_has_ended = true;
    else if (!json_member_is(note, "life", runner_life(runtime)))
        return runner_is_lost(runtime, note, out_has_ended, err);
    else /* a volume is asked about only by a claim of ours, which may replace our earlier one */
        *out_has_ended =
            !id || (!registry_find(runtime, owner, id) && !json_has(runtime->cluster->moving, id));
    return 0;
}

static const json_t *record_of(const json_t *entry)
{
    return json_object_get(json_object_get(entry, "offer"), "record");
}

/* Its id, if it is one of `moving` that others can't find in the shared place, or that we take. */
static const char *find_unsettled(const struct cluster *cluster, const char *owner,
                                  const char *id_or_name)
{
    const char *id;
    const json_t *entry;
    json_object_foreach(cluster->moving, id, entry) {
        const json_t *record = record_of(entry);
        if (!json_has(cluster->offered, id) && json_member_is(record, "owner", owner) &&
            (strcmp(id, id_or_name) == 0 || json_member_is(record, "name", id_or_name)))
            return id;
    }
    return NULL;
}

static int on_its_way(const char *id_or_name, struct err *err)
{
    err_set(err, ERR_UNAVAILABLE, "Sandbox \"%s\" is moving to another runner. Try again.",
            id_or_name);
    return cluster_retry_soon(err);
}

int cluster_find(struct runtime *runtime, const char *owner, const char *id_or_name,
                 int64_t deadline_ms, struct sandbox **out_sandbox, struct err *err)
{
    for (;;) {
        struct sandbox *sandbox = registry_find(runtime, owner, id_or_name);
        if (sandbox ? !sandbox->is_leaving && !cluster_is_moving(runtime, &sandbox->id)
                    : !find_unsettled(runtime->cluster, owner, id_or_name)) {
            *out_sandbox = sandbox_hold(sandbox);
            return 0;
        }
        if (clock_monotonic_ms() >= deadline_ms || fiber_is_cancelled() ||
            (!sandbox && shared_is_down(runtime)))
            return on_its_way(id_or_name, err);
        fiber_wait_cancellable(&runtime->cluster->changed, deadline_ms);
    }
}

/* Leaves `out_id` empty if no sandbox has that name. */
static int resolve(struct runtime *runtime, const char *owner, const char *id_or_name,
                   struct sandbox_id *out_id, json_t **out_claim, struct err *err)
{
    if (sandbox_id_parse(id_or_name, out_id) == 0 || strlen(id_or_name) > SANDBOX_NAME_MAX)
        return 0;
    if (shared_get(runtime, name_path("sandbox", owner, id_or_name).text, out_claim, err) < 0)
        return -1;
    sandbox_id_parse(json_get_string(*out_claim, "sandbox") ?: "", out_id);
    return 0;
}

/* For one that is not on offer. It succeeds if that is ours, or nobody's. */
static int check_holder(struct runtime *runtime, const json_t *note, const char *id,
                        const char *id_or_name, struct err *err)
{
    bool has_ended;
    if (json_member_is(note, "life", runner_life(runtime)))
        return 0;
    if (holding_has_ended(runtime, note, id, &has_ended, err) < 0)
        return -1;
    return has_ended ? 0
                     : err_set(err, ERR_CONFLICT, "Sandbox \"%s\" is on runner \"%s\".", id_or_name,
                               json_get_string(note, "runner") ?: "?");
}

int cluster_fetch(struct runtime *runtime, const char *owner, const char *id_or_name,
                  struct sandbox **out_sandbox, struct err *err)
{
    OWNED_JSON *claim = NULL;
    struct sandbox_id id = {""};
    *out_sandbox = NULL;
    if (cluster_is_joined(runtime) && resolve(runtime, owner, id_or_name, &id, &claim, err) < 0)
        return -1;

    for (int attempt = 0; id.text[0] != '\0' && !registry_find(runtime, owner, id.text);
         attempt++) {
        OWNED_WHEREABOUTS where = {0};
        if (whereabouts_find(runtime, id.text, &where, err) < 0)
            return -1;
        const json_t *note = json_object_get(where.offer, "record") ?: where.note ?: claim;
        if (!json_member_is(note, "owner", owner))
            return 0;
        if (!where.offer) {
            if (check_holder(runtime, note, id.text, id_or_name, err) < 0)
                return -1;
            break;
        }
        if (cluster_is_draining(runtime) || attempt == FETCH_ATTEMPTS)
            return on_its_way(id_or_name, err);
        if (offer_take(runtime, id.text, json_get_integer(where.offer, "move"), where.offer, err) <
            0)
            return -1;
    }

    /* It may be leaving this runner, and so be on offer by the time that we have waited for it. */
    const struct sandbox *here = registry_find(runtime, owner, id_or_name);
    bool was_here = here || find_unsettled(runtime->cluster, owner, id_or_name);
    if (cluster_find(runtime, owner, id_or_name, clock_monotonic_ms() + 5000, out_sandbox, err) < 0)
        return -1;
    return was_here && !*out_sandbox ? on_its_way(id_or_name, err) : 0;
}

static int compare_ages(const void *a, const void *b)
{
    int64_t first = (*(struct sandbox *const *)a)->created_us;
    int64_t second = (*(struct sandbox *const *)b)->created_us;
    return (first > second) - (first < second);
}

int cluster_snapshot(struct runtime *runtime, const char *owner, struct sandbox_list *out_list,
                     struct err *err)
{
    json_t *moving = runtime->cluster->moving;
    if (registry_snapshot(runtime, out_list, err) < 0)
        return -1;
    if (json_object_size(moving) == 0)
        return 0;
    struct sandbox **items =
        reallocarray(out_list->items, out_list->count + json_object_size(moving), sizeof(void *));
    if (!items)
        return err_no_memory(err);
    out_list->items = items;

    const char *id;
    const json_t *entry;
    json_object_foreach(moving, id, entry) {
        if (!json_member_is(record_of(entry), "owner", owner) || registry_find(runtime, owner, id))
            continue;
        if (record_decode(runtime, record_of(entry), &items[out_list->count], err) < 0)
            return -1;
        items[out_list->count++]->has_left = true;
    }
    qsort(items, out_list->count, sizeof(void *), compare_ages);
    return 0;
}
