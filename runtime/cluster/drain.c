/* Handing all of a runner's sandboxes over, several at once. */
#include "runtime/base/clock.h"
#include "runtime/cluster/state.h"

/* Most of them only wait for a sandbox's calls, or its creation. */
#define WORKERS 64
/* While so many that needed no such wait are under way, no other's turn comes. */
#define UNOCCUPIED_MAX 16
/* After so long in which none was taken or ended, there is no more to wait for. */
#define PATIENCE_MS 10000
/* The same for a shared place that is out of reach, and for other trouble that may pass. */
#define OUTAGE_PATIENCE_MS 60000
#define RETRY_MS 1000
#define POLL_MS 100

struct drain {
    struct runtime *runtime;
    int64_t deadline_ms;
    int64_t progress_ms; /* when it began, or the latest left */
    size_t moved;
    json_t *reasons;  /* by id, of those that stay */
    json_t *hopeless; /* the ids of those that are not tried again */

    /* One pass over the sandboxes. */
    struct sandbox_list all;
    size_t next;
    unsigned unoccupied;
    struct fiber_queue turns;
    bool may_pass; /* what kept one of them */
};

static bool is_wanted(const struct drain *drain)
{
    return cluster_is_draining(drain->runtime) && !drain->runtime->closing;
}

static bool goes_on(const struct drain *drain)
{
    return is_wanted(drain) && clock_monotonic_ms() < drain->deadline_ms;
}

static bool outwaits_trouble(const struct drain *drain)
{
    return goes_on(drain) && clock_monotonic_ms() < drain->progress_ms + OUTAGE_PATIENCE_MS;
}

static void note_failure(struct drain *drain, const char *id, const struct err *err)
{
    if (err->code == ERR_UNAVAILABLE)
        drain->may_pass = true;
    else if (json_has(drain->reasons, id))
        json_object_set_new(drain->hopeless, id, json_true());
    json_object_set_new(drain->reasons, id, json_from_bytes(span_of_string(err->message)));
}

static void take_turn(struct drain *drain, struct sandbox *sandbox)
{
    const char *id = sandbox->id.text;
    if (sandbox->ephemeral || sandbox->deleted || json_has(drain->hopeless, id))
        return;

    struct err err;
    bool is_unoccupied = !sandbox_is_occupied(sandbox);
    drain->unoccupied += is_unoccupied;
    if (sandbox_leave(sandbox, drain->deadline_ms, &err) < 0)
        note_failure(drain, id, &err);
    drain->unoccupied -= is_unoccupied;
    fiber_wake_all(&drain->turns);
    if (sandbox->has_left) {
        drain->moved++;
        drain->progress_ms = clock_monotonic_ms();
    }
}

/* Sandboxes run on while they could only be stopped, and not moved. */
static bool awaits_shared_place(struct drain *drain)
{
    struct err err;
    return outwaits_trouble(drain) && shared_check_lately(drain->runtime, &err) < 0 &&
           err.code == ERR_UNAVAILABLE;
}

static void work_main(void *context)
{
    struct drain *drain = context;
    while (drain->next < drain->all.count && is_wanted(drain)) {
        if (awaits_shared_place(drain))
            fiber_sleep(RETRY_MS);
        else if (drain->unoccupied >= UNOCCUPIED_MAX)
            fiber_wait(&drain->turns, FIBER_FOREVER);
        else if (drain->next < drain->all.count && is_wanted(drain))
            take_turn(drain, drain->all.items[drain->next++]);
    }
}

static int run_round(struct drain *drain, struct err *err)
{
    /* Those that it can't move are stopped all the same, and each says why. */
    shared_check(drain->runtime, err);
    if (registry_snapshot(drain->runtime, &drain->all, err) < 0)
        return -1;
    drain->next = 0;
    drain->may_pass = false;
    int result = cluster_work_together(WORKERS, work_main, drain, err);
    sandbox_list_free(&drain->all);
    return result;
}

/* As when it arrived while the drain began. */
static bool has_untried(const struct drain *drain)
{
    list_for_each(struct sandbox, sandbox, &drain->runtime->sandboxes, link)
        if (!sandbox->ephemeral && !json_has(drain->reasons, sandbox->id.text))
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

static void await_takers(const struct drain *drain)
{
    const struct cluster *cluster = drain->runtime->cluster;
    int64_t until_ms = 0;
    for (size_t before = SIZE_MAX, now; (now = count_awaited(drain->runtime)) > 0; before = now) {
        bool has_unoffered = json_object_size(cluster->offered) < json_object_size(cluster->moving);
        if (now < before || (has_unoffered && outwaits_trouble(drain)))
            until_ms = clock_monotonic_ms() + PATIENCE_MS;
        if (!goes_on(drain) || clock_monotonic_ms() >= until_ms || has_untried(drain))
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

static json_t *describe(const struct drain *drain)
{
    const struct cluster *cluster = drain->runtime->cluster;
    OWNED_JSON *kept = json_array();
    list_for_each(struct sandbox, sandbox, &drain->runtime->sandboxes, link) {
        OWNED_JSON *record = record_encode(sandbox);
        const char *reason = json_get_string(drain->reasons, sandbox->id.text);
        if (!sandbox->ephemeral && add_kept(kept, record, reason ?: "It came too late.") < 0)
            return NULL;
    }

    size_t unoffered = 0;
    const char *id;
    const json_t *entry;
    json_object_foreach(cluster->moving, id, entry) {
        if (json_has(cluster->offered, id))
            continue;
        unoffered += json_has(drain->reasons, id);
        if (add_kept(kept, json_object_get(json_object_get(entry, "offer"), "record"),
                     "It is archived, and moves once this runner reaches the shared place.") < 0)
            return NULL;
    }
    return json_pack("{s:I, s:I, s:O}", "moved",
                     (json_int_t)(drain->moved - MIN(unoffered, drain->moved)), "waiting",
                     (json_int_t)json_object_size(cluster->offered), "kept", kept);
}

/* After a round in which some moved, whatever kept the others may have passed too. */
static int run_rounds(struct drain *drain, struct err *err)
{
    for (;;) {
        size_t before = drain->moved;
        if (run_round(drain, err) < 0)
            return -1;
        if (!goes_on(drain) || list_is_empty(&drain->runtime->sandboxes))
            return 0;
        if (drain->moved > before)
            continue;
        if (!drain->may_pass || !outwaits_trouble(drain))
            return 0;
        fiber_sleep(RETRY_MS);
    }
}

static int run(struct drain *drain, struct err *err)
{
    drain->progress_ms = clock_monotonic_ms();
    do {
        if (run_rounds(drain, err) < 0)
            return -1;
        await_takers(drain);
    } while (goes_on(drain) && has_untried(drain));
    if (runtime_check_usable(drain->runtime, err) < 0)
        return -1;
    return cluster_is_draining(drain->runtime)
               ? 0
               : err_set(err, ERR_CONFLICT, "The drain was undone, by paddock drain --undo.");
}

int cluster_drain(struct runtime *runtime, int64_t deadline_ms, json_t **out_report,
                  struct err *err)
{
    struct cluster *cluster = runtime->cluster;
    OWNED_JSON *reasons = json_object();
    OWNED_JSON *hopeless = json_object();
    struct drain drain = {
        .runtime = runtime, .deadline_ms = deadline_ms, .reasons = reasons, .hopeless = hopeless};
    fiber_queue_init(&drain.turns);
    if (!reasons || !hopeless)
        return err_no_memory(err);
    if (runtime_check_usable(runtime, err) < 0)
        return -1;

    cluster->is_draining = true;
    if (!fiber_lock(&cluster->drain_lock, deadline_ms))
        return err_set(err, ERR_CONFLICT, "An earlier drain is still under way, and goes on.");
    int result = run(&drain, err);
    fiber_unlock(&cluster->drain_lock);
    *out_report = result == 0 ? describe(&drain) : NULL;
    return result == 0 && !*out_report ? err_no_memory(err) : result;
}

void cluster_undo_drain(struct runtime *runtime)
{
    runtime->cluster->is_draining = false;
    cluster_gather(runtime);
}
