/* Taking a sandbox that was handed over. state.h says why the steps are in this order. */
#include <stdio.h>

#include "runtime/archive/archive.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/base/text.h"
#include "runtime/cluster/state.h"
#include "runtime/sandbox/locked.h"
#include "runtime/trace/trace.h"

#define WORKERS 8
/* A batch is this share of the offers, so that a long list is not read again for each few. */
#define BATCH_SHARE 16
/* A runner that is nearly full waits so long before each batch, so that others take more. */
#define FULL_PAUSE_MS 1000
#define GATHER_INTERVAL_MS 60000
#define GATHER_RETRY_MS 5000

static int decode(struct runtime *runtime, const char *id, int64_t move, const json_t *offer,
                  struct sandbox **out_sandbox, struct err *err)
{
    OWNED_SANDBOX *sandbox = NULL;
    if (json_get_integer(offer, "version") != CLUSTER_NOTE_VERSION)
        return err_set(err, ERR_UNSUPPORTED, "%s was handed over by a newer Paddock.", id);
    if (record_decode(runtime, json_object_get(offer, "record"), &sandbox, err) < 0)
        return -1;
    if (sandbox->state != SANDBOX_ARCHIVED || strcmp(sandbox->id.text, id) != 0 ||
        sandbox->volume_count > 0 || json_get_integer(offer, "move") != move)
        return err_set(err, ERR_INTERNAL, "The offer of %s is damaged.", id);
    *out_sandbox = TAKE(sandbox);
    return 0;
}

/* Under its lock, and in the registry. Until the last step a new daemon would begin again. */
static int settle(struct sandbox *sandbox, const json_t *offer, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    const char *id = sandbox->id.text;
    json_t *claim = json_object_get(offer, "claim");
    OWNED_JSON *arrival =
        json_pack("{s:s, s:O}", "owner", sandbox->owner, "move", json_object_get(offer, "move"));
    if (history_adopt(sandbox, json_object_get(offer, "history"), err) < 0 ||
        record_save(sandbox, err) < 0 || archive_adopt(sandbox, err) < 0 ||
        (claim && ledger_put(runtime, LEDGER_NAMES, id, claim, err) < 0) ||
        runtime->cluster->luggage->unpack(sandbox, json_object_get(offer, "luggage"), err) < 0 ||
        ledger_put(runtime, LEDGER_MOVES, id, arrival, err) < 0)
        return -1;
    trace_add_arrival(sandbox);
    return 0;
}

static int install(struct sandbox *sandbox, const json_t *entry, struct err *err)
{
    const json_t *offer = json_object_get(entry, "offer");
    struct shared_path path = trace_path(sandbox->id.text, json_get_integer(entry, "move"));
    if (trace_receive(sandbox, path.text, json_object_get(offer, "trace"), err) < 0)
        return -1;

    /* Only after a runner was forgotten, and came back. */
    if (registry_find(sandbox->runtime, sandbox->owner, sandbox->name)) {
        log_line("%s loses its name, which another sandbox here has", sandbox->id.text);
        snprintf(sandbox->name, sizeof(sandbox->name), "%s", sandbox->id.text);
    }
    sandbox->record_key = json_get_integer(entry, "record_key");
    if (registry_add(sandbox, err) < 0)
        return -1;
    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
    if (locked && settle(sandbox, offer, err) == 0)
        return 0;
    sandbox_let_go(sandbox, true);
    return -1;
}

/* Under its id's lock. Whoever wins has the whole offer in their ledger, so anyone may delete it.
 */
static int decide(struct sandbox *sandbox, const json_t *entry, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    const char *id = sandbox->id.text;
    int64_t move = json_get_integer(entry, "move");
    OWNED_JSON *winner = NULL;
    OWNED_JSON *note =
        json_pack("{s:i, s:s, s:s, s:s, s:O}", "version", CLUSTER_NOTE_VERSION, "owner",
                  sandbox->owner, "runner", runtime->cluster->runner, "life", runner_life(runtime),
                  "token", json_object_get(entry, "token"));
    if (shared_create(runtime, move_path(id, move).text, note, &winner, err) < 0)
        return -1;
    bool has_won = !winner || json_member_is(winner, "token", json_get_string(entry, "token"));
    if ((has_won ? install(sandbox, entry, err) : move_forget(runtime, id, err)) < 0)
        return -1;

    struct err ignored;
    if (!has_won || shared_delete_note(runtime, trace_path(id, move).text, NULL, &ignored) == 0)
        shared_delete_note(runtime, offer_path(id, move).text, NULL, &ignored);
    return 0;
}

/* We have seen that move decided. Its offer was put late, or outlived a crash. */
static int clear_away(struct runtime *runtime, const char *id, int64_t move, struct err *err)
{
    return shared_delete_note(runtime, trace_path(id, move).text, NULL, err)
               ?: shared_delete_note(runtime, offer_path(id, move).text, NULL, err);
}

static int begin_taking(struct runtime *runtime, const char *id, json_t *offer, json_t **out_entry,
                        struct err *err)
{
    const json_t *own = json_object_get(runtime->cluster->moving, id);
    json_int_t move = json_get_integer(offer, "move");
    if (json_has(own, "token") && json_get_integer(own, "move") == move) {
        *out_entry = json_incref((json_t *)own);
        return 0;
    }

    bool comes_back = own && json_get_integer(own, "move") == move;
    json_int_t record_key =
        comes_back ? json_get_integer(own, "record_key") : registry_next_time_us(runtime);
    if (own && !comes_back && move_forget(runtime, id, err) < 0)
        return -1;
    struct request_id token = request_id_new();
    *out_entry = json_pack("{s:I, s:I, s:O, s:o}", "move", move, "record_key", record_key, "offer",
                           offer, "token", json_from_request_id(&token));
    return ledger_put(runtime, LEDGER_MOVES, id, *out_entry, err);
}

int offer_take(struct runtime *runtime, const char *id, int64_t move, json_t *offer,
               struct err *err)
{
    struct cluster *cluster = runtime->cluster;
    KEY_LOCKED lock = {0};
    if (runtime_check_usable(runtime, err) < 0 || runner_register(runtime, false, err) < 0 ||
        key_lock(runtime, id, &lock, err) < 0)
        return -1;
    const json_t *own = json_object_get(cluster->moving, id);
    if (json_get_integer(json_object_get(cluster->arrived, id), "move") >= move ||
        json_get_integer(own, "move") > move)
        return clear_away(runtime, id, move, err);

    OWNED_JSON *fetched = NULL;
    OWNED_JSON *entry = NULL;
    OWNED_SANDBOX *sandbox = NULL;
    if (!offer && shared_get(runtime, offer_path(id, move).text, &fetched, err) < 0)
        return -1;
    if ((!offer && !fetched) || (cluster->is_draining && !json_has(own, "token")))
        return 0;
    if (decode(runtime, id, move, offer ?: fetched, &sandbox, err) < 0)
        return -1;
    if (registry_find_id(runtime, &sandbox->id) || json_has(cluster->arrived, id))
        return err_set(err, ERR_INTERNAL,
                       "%s is on offer, and yet is here. Was this runner's state folder put back "
                       "from a copy? Then delete that sandbox here.",
                       id);
    if (begin_taking(runtime, id, offer ?: fetched, &entry, err) == 0 &&
        decide(sandbox, entry, err) == 0)
        return 0;
    cluster_follow_up(runtime);
    return -1;
}

int takings_review(struct runtime *runtime, struct err *err)
{
    int result = 0;
    OWNED_JSON *ids = json_keys(runtime->cluster->moving);
    for (size_t i = 0; i < json_array_size(ids) && (result == 0 || !shared_is_down(runtime)); i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        OWNED_JSON *entry = json_incref(json_object_get(runtime->cluster->moving, id));
        struct err failure;
        if (!json_has(entry, "token") || json_has(runtime->cluster->locks, id) ||
            offer_take(runtime, id, json_get_integer(entry, "move"),
                       json_object_get(entry, "offer"), &failure) == 0)
            continue;
        *err = failure;
        result = -1;
    }
    return result;
}

static bool is_deleted(struct runtime *runtime, const char *id)
{
    const char *owner = json_get_string(json_object_get(runtime->cluster->arrived, id), "owner");
    return owner && !registry_find(runtime, owner, id);
}

int arrival_end(struct runtime *runtime, const char *id, struct err *err)
{
    KEY_LOCKED lock = {0};
    if (is_deleted(runtime, id) && key_lock(runtime, id, &lock, err) < 0)
        return -1;
    if (!is_deleted(runtime, id))
        return 0;
    const json_t *arrival = json_object_get(runtime->cluster->arrived, id);
    OWNED_JSON *note = json_pack("{s:i, s:O, s:b}", "version", CLUSTER_NOTE_VERSION, "owner",
                                 json_object_get(arrival, "owner"), "deleted", true);
    return shared_put(runtime, move_path(id, json_get_integer(arrival, "move") + 1).text, note, err)
               ?: ledger_delete(runtime, LEDGER_MOVES, id, err);
}

static int take_listed(struct runtime *runtime, const char *name, struct err *err)
{
    struct sandbox_id text = {""};
    struct sandbox_id id;
    uint64_t move;
    snprintf(text.text, sizeof(text.text), "%s", name);
    if (sandbox_id_parse(text.text, &id) < 0 || name[SANDBOX_ID_LENGTH] != '.' ||
        text_parse_u64(name + SANDBOX_ID_LENGTH + 1, &move) < 0 || move == 0 || move > INT32_MAX)
        return 0;
    return offer_take(runtime, id.text, (int64_t)move, NULL, err);
}

struct gathering {
    struct runtime *runtime;
    json_t *tried; /* each offer is tried once */
    json_t *names;
    size_t room; /* in this batch */
    bool has_failed;
    struct err failure;
};

/* On a full runner they could not wake, and would wait there though others have room. */
static bool gathers_on(const struct gathering *gathering)
{
    const struct runtime *runtime = gathering->runtime;
    return !cluster_is_draining(runtime) && !runtime->closing && cluster_load(runtime) < 1 &&
           !(gathering->has_failed && shared_is_down(runtime));
}

/* Each runner draws its own, so they seldom want the same. */
static void take_main(void *context)
{
    struct gathering *gathering = context;
    while (gathering->room > 0 && json_array_size(gathering->names) > 0 && gathers_on(gathering)) {
        size_t index;
        id_random_bytes(&index, sizeof(index));
        index %= json_array_size(gathering->names);
        OWNED_JSON *name = json_incref(json_array_get(gathering->names, index));
        json_array_remove(gathering->names, index);
        if (json_has(gathering->tried, json_string_value(name)) ||
            json_object_set(gathering->tried, json_string_value(name), name) < 0)
            continue;
        gathering->room--;

        struct err err;
        if (take_listed(gathering->runtime, json_string_value(name), &err) < 0) {
            gathering->has_failed = true;
            gathering->failure = err;
        }
    }
}

static int gather(struct runtime *runtime, struct err *err)
{
    OWNED_JSON *tried = json_object();
    struct gathering gathering = {.runtime = runtime, .tried = tried};
    while (gathering.room == 0 && gathers_on(&gathering)) {
        OWNED_JSON *names = NULL;
        if (shared_list(runtime, LEAVING_FOLDER, &names, err) < 0)
            return -1;
        if (json_array_size(names) == 0)
            break;
        fiber_sleep((int64_t)(cluster_load(runtime) * FULL_PAUSE_MS));
        gathering.names = names;
        gathering.room = MAX(WORKERS, json_array_size(names) / BATCH_SHARE);
        if (cluster_work_together(WORKERS, take_main, &gathering, err) < 0)
            return -1;
    }
    if (gathering.has_failed)
        *err = gathering.failure;
    return gathering.has_failed ? -1 : 0;
}

void gather_main(void *context)
{
    struct runtime *runtime = context;
    struct cluster *cluster = runtime->cluster;
    for (bool was_failing = false; !runtime->closing;) {
        struct err err;
        cluster->may_gather = false;
        bool failed = gather(runtime, &err) < 0;
        if (failed && !was_failing)
            log_line("take sandboxes over, which will be tried again: %s", err.message);
        was_failing = failed;
        if (!cluster->may_gather)
            fiber_wait(&cluster->gathering_wanted,
                       clock_monotonic_ms() + (failed ? GATHER_RETRY_MS : GATHER_INTERVAL_MS));
    }
}

void cluster_gather(struct runtime *runtime)
{
    runtime->cluster->may_gather = true;
    fiber_wake_all(&runtime->cluster->gathering_wanted);
}
