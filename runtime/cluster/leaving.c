/* Handing a sandbox over. state.h says why the steps are in this order. */
#include "runtime/archive/archive.h"
#include "runtime/base/clock.h"
#include "runtime/cluster/catalog.h"
#include "runtime/cluster/state.h"
#include "runtime/sandbox/locked.h"
#include "runtime/trace/trace.h"

/* For the calls under way to end by themselves; and after the stop, for their results. */
#define GRACE_MS 5000
#define RESULTS_MS 2000
#define CALLS_POLL_MS 20

static void await_calls(const struct sandbox *sandbox, int64_t deadline_ms)
{
    while (sandbox->watch.calls > 0 && !sandbox->deleted && clock_monotonic_ms() < deadline_ms)
        fiber_sleep(CALLS_POLL_MS);
}

void sandbox_let_go(struct sandbox *sandbox, bool keeps_trace)
{
    OWNED_SANDBOX *held = sandbox_hold(sandbox);
    sandbox->has_left = true;
    if (sandbox->failure || (sandbox->failure = malloc(sizeof(*sandbox->failure))))
        sandbox_check_staying(sandbox, sandbox->failure);
    registry_remove(sandbox);
    trace_hand_over(sandbox, keeps_trace);
}

int move_forget(struct runtime *runtime, const char *id, struct err *err)
{
    OWNED_JSON *entry = json_incref(json_object_get(runtime->cluster->moving, id));
    OWNED_SANDBOX *left = NULL;
    const json_t *record = json_object_get(json_object_get(entry, "offer"), "record");
    if (record_decode(runtime, record, &left, err) < 0 ||
        record_forget(runtime, json_get_integer(entry, "record_key"), err) < 0 ||
        history_forget(left, err) < 0 || archive_disown(left, err) < 0 ||
        ledger_delete(runtime, LEDGER_NAMES, id, err) < 0)
        return -1;
    return ledger_delete(runtime, LEDGER_MOVES, id, err);
}

/* Under its id's lock. */
static int put_offer(struct runtime *runtime, const char *id, const json_t *entry, struct err *err)
{
    struct shared_path path = offer_path(id, json_get_integer(entry, "move"));
    if (shared_put(runtime, path.text, json_object_get(entry, "offer"), err) < 0)
        return -1;
    return json_object_set_new(runtime->cluster->offered, id, json_true()) < 0 ? err_no_memory(err)
                                                                               : 0;
}

/* With that, it is no longer ours. */
static int record_offer(struct sandbox *sandbox, json_t **out_entry, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    struct cluster *cluster = runtime->cluster;
    const char *id = sandbox->id.text;
    json_int_t move = json_get_integer(json_object_get(cluster->arrived, id), "move") + 1;
    OWNED_JSON *trace = NULL;
    if (trace_send(sandbox, trace_path(id, move).text, &trace, err) < 0)
        return -1;

    // clang-format off
    OWNED_JSON *offer = json_pack("{s:i, s:I, s:s, s:o, s:o, s:O, s:O*, s:o}",
        "version", CLUSTER_NOTE_VERSION,
        "move", move,
        "runner", cluster->runner,
        "record", record_encode(sandbox),
        "history", history_encode(sandbox),
        "trace", trace,
        "claim", json_object_get(cluster->names, id),
        "luggage", cluster->luggage->pack(sandbox));
    // clang-format on
    *out_entry = json_pack("{s:I, s:I, s:O}", "move", move, "record_key",
                           (json_int_t)sandbox->record_key, "offer", offer);

    /* What a taker could not read, or a new daemon, must not become the only copy. */
    OWNED_BUF text = {0};
    OWNED_JSON *again = NULL;
    json_append(&text, *out_entry);
    if (!*out_entry || text.failed)
        return err_no_memory(err);
    if (text.length > ARCHIVER_NOTE_MAX_BYTES || json_parse(buf_span(&text), &again, err) < 0)
        return err_set(err, ERR_LIMIT, "It has too many links and tokens to move. Revoke some.");
    return ledger_put(runtime, LEDGER_MOVES, id, *out_entry, err);
}

static int hand_over(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    LOCKED *locked = sandbox_lock(sandbox, deadline_ms, err);
    KEY_LOCKED lock = {0};
    OWNED_JSON *entry = NULL;
    if (!locked || key_lock(runtime, sandbox->id.text, &lock, err) < 0)
        return -1;
    if (sandbox->state != SANDBOX_ARCHIVED || sandbox->archiving.job)
        return err_set(err, ERR_UNAVAILABLE, "The time was up before it was archived.");
    if (!cluster_is_draining(runtime))
        return err_set(err, ERR_CONFLICT, "The drain was undone.");
    if (record_offer(sandbox, &entry, err) < 0)
        return -1;

    /* A recording can't move, and lasts as long as the trace. */
    sandbox_let_go(sandbox, sandbox->settings.record);
    int result = put_offer(runtime, sandbox->id.text, entry, err);
    if (result < 0 || runtime->cluster->is_resting)
        cluster_follow_up(runtime);
    return result;
}

static int check_movable(const struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    if (sandbox->volume_count > 0)
        return err_set(err, ERR_CONFLICT, "It has volumes, which stay on their runner.");
    if (shared_check_lately(sandbox->runtime, err) < 0)
        return -1;
    if (clock_monotonic_ms() >= deadline_ms)
        return err_set(err, ERR_UNAVAILABLE, "The time was up before its turn.");
    return 0;
}

static int stop_and_hand_over(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    await_calls(sandbox, MIN(clock_monotonic_ms() + GRACE_MS, deadline_ms));
    if (!cluster_is_draining(sandbox->runtime))
        return err_set(err, ERR_CONFLICT, "The drain was undone.");
    if (sandbox_stop_running(sandbox, err) < 0 || check_movable(sandbox, deadline_ms, err) < 0)
        return -1;
    await_calls(sandbox, clock_monotonic_ms() + RESULTS_MS);
    if (catalog_send_image(sandbox, err) < 0 || sandbox_archive(sandbox, deadline_ms, err) < 0)
        return -1;
    return hand_over(sandbox, deadline_ms, err);
}

bool sandbox_is_occupied(const struct sandbox *sandbox)
{
    return sandbox->watch.calls > 0 || sandbox->lock.held;
}

/* A stop would cut its pull or its clone short, and it would never be whole. */
static int await_creation(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    while (sandbox->state == SANDBOX_CREATING && !sandbox->deleted) {
        if (clock_monotonic_ms() >= deadline_ms || !cluster_is_draining(runtime) ||
            runtime->closing)
            return err_set(err, ERR_UNAVAILABLE, "It is still being created.");
        fiber_sleep(CALLS_POLL_MS);
    }
    return 0;
}

int sandbox_leave(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    if (await_creation(sandbox, deadline_ms, err) < 0)
        return -1;
    sandbox_await_turn(sandbox, MIN(sandbox_call_deadline(), deadline_ms), err);
    sandbox->is_leaving = true;
    int result = stop_and_hand_over(sandbox, deadline_ms, err);
    if (result < 0)
        archive_interrupt(sandbox, false);
    sandbox->is_leaving = false;
    fiber_wake_all(&sandbox->runtime->cluster->changed);
    return result;
}

static int review_offer(struct runtime *runtime, const char *id, const json_t *listed,
                        struct err *err)
{
    KEY_LOCKED lock = {0};
    if (key_lock(runtime, id, &lock, err) < 0)
        return -1;
    OWNED_JSON *entry = json_incref(json_object_get(runtime->cluster->moving, id));
    if (!entry || json_has(entry, "token"))
        return 0;
    int64_t move = json_get_integer(entry, "move");
    struct shared_path path = offer_path(id, move);
    if (json_has(runtime->cluster->offered, id) &&
        json_has(listed, path.text + sizeof(LEAVING_FOLDER)))
        return 0;

    OWNED_JSON *taker = NULL;
    if (shared_get(runtime, move_path(id, move).text, &taker, err) < 0)
        return -1;
    if (taker)
        return move_forget(runtime, id, err);
    if (put_offer(runtime, id, entry, err) < 0)
        return -1;
    cluster_gather(runtime);
    return 0;
}

int offers_review(struct runtime *runtime, struct err *err)
{
    OWNED_JSON *ids = json_keys(runtime->cluster->moving);
    OWNED_JSON *names = NULL;
    OWNED_JSON *listed = json_object();
    if (json_array_size(ids) > 0 && shared_list(runtime, LEAVING_FOLDER, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(names); i++)
        json_object_set_new(listed, json_string_value(json_array_get(names, i)), json_true());
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (review_offer(runtime, json_string_value(json_array_get(ids, i)), listed, err) < 0)
            return -1;
    return 0;
}
