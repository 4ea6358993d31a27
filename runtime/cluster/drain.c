/* Handing all of a runner's sandboxes over, several at once. */
#include "runtime/base/clock.h"
#include "runtime/cluster/state.h"

#define WORKERS 8
/* After so long in which none was taken or ended, there is no more to wait for. */
#define PATIENCE_MS 10000
#define POLL_MS 100

/* One pass over the sandboxes. */
struct round {
    struct runtime *runtime;
    int64_t deadline_ms;
    struct sandbox_list all;
    size_t next;
    unsigned workers;
    struct fiber_queue ended;
    size_t moved;
    json_t *reasons; /* by id, of those that stay */
};

static void work_main(void *context)
{
    struct round *round = context;
    while (round->next < round->all.count && cluster_is_draining(round->runtime) &&
           !round->runtime->closing) {
        struct sandbox *sandbox = round->all.items[round->next++];
        struct err err;
        if (sandbox->ephemeral || sandbox->deleted)
            continue;
        if (sandbox_leave(sandbox, round->deadline_ms, &err) < 0)
            json_object_set_new(round->reasons, sandbox->id.text,
                                json_from_bytes(span_of_string(err.message)));
        round->moved += sandbox->has_left;
    }
    round->workers--;
    fiber_wake_all(&round->ended);
}

static int run_round(struct round *round, struct err *err)
{
    /* Those that it can't move are stopped all the same, and each says why. */
    shared_check(round->runtime, err);
    if (registry_snapshot(round->runtime, &round->all, err) < 0)
        return -1;
    round->next = 0;
    while (round->workers < WORKERS && fiber_start(work_main, round, NULL, err) == 0)
        round->workers++;
    int result = round->workers > 0 ? 0 : -1;
    while (round->workers > 0)
        fiber_wait(&round->ended, FIBER_FOREVER);
    sandbox_list_free(&round->all);
    return result;
}

/* As when it arrived while the drain began. */
static bool has_untried(const struct round *round)
{
    list_for_each(struct sandbox, sandbox, &round->runtime->sandboxes, link)
        if (!sandbox->ephemeral && !json_has(round->reasons, sandbox->id.text))
            return true;
    return false;
}

/* Those on their way, and those that end with a connection, such as `paddock run`'s. */
static size_t count_awaited(const struct runtime *runtime)
{
    size_t count = json_object_size(runtime->cluster->moving);
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        count += sandbox->ephemeral;
    return count;
}

static bool goes_on(const struct round *round)
{
    return cluster_is_draining(round->runtime) && !round->runtime->closing &&
           clock_monotonic_ms() < round->deadline_ms;
}

static void await_takers(const struct round *round)
{
    int64_t until_ms = 0;
    for (size_t before = SIZE_MAX, now; (now = count_awaited(round->runtime)) > 0; before = now) {
        if (now < before)
            until_ms = clock_monotonic_ms() + PATIENCE_MS;
        if (!goes_on(round) || clock_monotonic_ms() >= until_ms || has_untried(round))
            return;
        fiber_sleep(POLL_MS);
    }
}

static int add_kept(json_t *kept, const json_t *record, const char *reason)
{
    return json_array_append_new(
        kept, json_pack("{s:O, s:O, s:O, s:s}", "sandbox", json_object_get(record, "id"), "name",
                        json_object_get(record, "name"), "owner", json_object_get(record, "owner"),
                        "reason", reason));
}

static json_t *describe(const struct round *round)
{
    const struct cluster *cluster = round->runtime->cluster;
    OWNED_JSON *kept = json_array();
    list_for_each(struct sandbox, sandbox, &round->runtime->sandboxes, link) {
        OWNED_JSON *record = record_encode(sandbox);
        const char *reason = json_get_string(round->reasons, sandbox->id.text);
        if (!sandbox->ephemeral && add_kept(kept, record, reason ?: "It came too late.") < 0)
            return NULL;
    }

    size_t unoffered = 0;
    const char *id;
    const json_t *entry;
    json_object_foreach(cluster->moving, id, entry) {
        if (json_has(cluster->offered, id))
            continue;
        unoffered += json_has(round->reasons, id);
        if (add_kept(kept, json_object_get(json_object_get(entry, "offer"), "record"),
                     "It is archived, and moves once this runner reaches the shared place.") < 0)
            return NULL;
    }
    return json_pack("{s:I, s:I, s:O}", "moved",
                     (json_int_t)(round->moved - MIN(unoffered, round->moved)), "waiting",
                     (json_int_t)json_object_size(cluster->offered), "kept", kept);
}

/* After a round in which some moved, whatever kept the others may have passed. */
static int drain(struct round *round, struct err *err)
{
    for (bool again = true; again; again = goes_on(round) && has_untried(round)) {
        size_t before;
        do {
            before = round->moved;
            if (run_round(round, err) < 0)
                return -1;
        } while (round->moved > before && goes_on(round) &&
                 !list_is_empty(&round->runtime->sandboxes));
        await_takers(round);
    }
    if (runtime_check_usable(round->runtime, err) < 0)
        return -1;
    return cluster_is_draining(round->runtime)
               ? 0
               : err_set(err, ERR_CONFLICT, "The drain was undone, by paddock drain --undo.");
}

int cluster_drain(struct runtime *runtime, int64_t deadline_ms, json_t **out_report,
                  struct err *err)
{
    struct cluster *cluster = runtime->cluster;
    OWNED_JSON *reasons = json_object();
    struct round round = {.runtime = runtime, .deadline_ms = deadline_ms, .reasons = reasons};
    fiber_queue_init(&round.ended);
    if (!reasons)
        return err_no_memory(err);
    if (runtime_check_usable(runtime, err) < 0)
        return -1;

    cluster->is_draining = true;
    if (!fiber_lock(&cluster->drain_lock, deadline_ms))
        return err_set(err, ERR_CONFLICT, "An earlier drain is still under way, and goes on.");
    int result = drain(&round, err);
    fiber_unlock(&cluster->drain_lock);
    *out_report = result == 0 ? describe(&round) : NULL;
    return result == 0 && !*out_report ? err_no_memory(err) : result;
}

void cluster_undo_drain(struct runtime *runtime)
{
    runtime->cluster->is_draining = false;
    cluster_gather(runtime);
}
