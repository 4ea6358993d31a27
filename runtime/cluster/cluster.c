/* A runner's start, and the work that it catches up on once the shared place answers. */
#include <stdio.h>
#include <unistd.h>

#include "runtime/archive/archive.h"
#include "runtime/base/clock.h"
#include "runtime/base/retry.h"
#include "runtime/cluster/state.h"

#define REVIEW_INTERVAL_MS 60000
#define RETRY_FIRST_MS 500
#define RETRY_LAST_MS 10000
#define OFFERS_INTERVAL_MS 1000

int cluster_open(struct runtime *runtime, struct err *err)
{
    struct cluster *cluster = runtime->cluster = calloc(1, sizeof(*cluster));
    if (!cluster)
        return err_no_memory(err);
    json_t **objects[] = {&cluster->self,   &cluster->names,   &cluster->arrived,
                          &cluster->moving, &cluster->offered, &cluster->locks};
    for (size_t i = 0; i < ARRAY_LENGTH(objects); i++)
        if (!(*objects[i] = json_object()))
            return err_no_memory(err);
    fiber_queue_init(&cluster->changed);
    fiber_queue_init(&cluster->chores_wanted);
    fiber_queue_init(&cluster->gathering_wanted);
    fiber_lock_init(&cluster->drain_lock);

    snprintf(cluster->runner, sizeof(cluster->runner), "%s", runtime->config.cluster.name);
    if (cluster->runner[0] == '\0')
        gethostname(cluster->runner, sizeof(cluster->runner) - 1);
    return shared_start(runtime, err) ?: ledger_load(runtime, err);
}

static int begin_life(struct runtime *runtime, struct err *err)
{
    if (json_has(runtime->cluster->self, "life"))
        return 0;
    struct request_id life = request_id_new();
    OWNED_JSON *entry = json_pack("{s:o}", "life", json_from_request_id(&life));
    return ledger_put(runtime, LEDGER_SELF, "life", entry, err);
}

bool cluster_is_moving(const struct runtime *runtime, const struct sandbox_id *id)
{
    return json_has(runtime->cluster->moving, id->text);
}

int cluster_retry_soon(struct err *err)
{
    err->retry_after_seconds = 2;
    return -1;
}

struct team {
    fiber_main *work;
    void *context;
    unsigned working;
    struct fiber_queue ended;
};

static void member_main(void *context)
{
    struct team *team = context;
    team->work(team->context);
    team->working--;
    fiber_wake_all(&team->ended);
}

int cluster_work_together(unsigned count, fiber_main *work, void *context, struct err *err)
{
    struct team team = {.work = work, .context = context};
    fiber_queue_init(&team.ended);
    while (team.working < count && fiber_start(member_main, &team, NULL, err) == 0)
        team.working++;
    int result = team.working > 0 ? 0 : -1;
    while (team.working > 0)
        fiber_wait(&team.ended, FIBER_FOREVER);
    return result;
}

static int arrivals_review(struct runtime *runtime, struct err *err)
{
    OWNED_JSON *ids = json_keys(runtime->cluster->arrived);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (arrival_end(runtime, json_string_value(json_array_get(ids, i)), err) < 0)
            return -1;
    return 0;
}

/* One kind of trouble doesn't hold up the rest, unless the place is out of reach. */
static int review(struct runtime *runtime, struct err *err)
{
    static int (*const steps[])(struct runtime *, struct err *) = {offers_review, takings_review,
                                                                   arrivals_review, names_review};
    int result = runner_register(runtime, true, err);
    if (result < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(steps); i++) {
        struct err failure;
        if (steps[i](runtime, &failure) == 0)
            continue;
        *err = failure;
        result = -1;
        if (shared_is_down(runtime))
            break;
    }
    return result;
}

static void review_main(void *context)
{
    struct runtime *runtime = context;
    struct cluster *cluster = runtime->cluster;
    struct retry retry = {"keep the shared place up to date", RETRY_FIRST_MS, RETRY_LAST_MS, 0};
    while (!runtime->closing) {
        struct err err;
        cluster->has_chores = false;
        bool failed = retry_is_needed(&retry, review(runtime, &err), &err);

        cluster->is_resting = json_object_size(cluster->moving) == 0;
        int64_t wait_ms = cluster->is_resting ? REVIEW_INTERVAL_MS : OFFERS_INTERVAL_MS;
        if (failed)
            fiber_sleep(retry.wait_ms);
        else if (!cluster->has_chores)
            fiber_wait(&cluster->chores_wanted, clock_monotonic_ms() + wait_ms);
    }
}

void cluster_follow_up(struct runtime *runtime)
{
    runtime->cluster->has_chores = true;
    fiber_wake_all(&runtime->cluster->chores_wanted);
}

int cluster_start(struct runtime *runtime, const struct cluster_luggage *luggage, struct err *err)
{
    runtime->cluster->luggage = luggage;
    if (!cluster_is_joined(runtime) || runtime->facts.blocker[0] != '\0')
        return 0;
    return begin_life(runtime, err) ?: fiber_start(review_main, runtime, NULL, err)
               ?: fiber_start(gather_main, runtime, NULL, err);
}

void cluster_note_deletion(struct sandbox *sandbox)
{
    struct runtime *runtime = sandbox->runtime;
    const char *id = sandbox->id.text;
    struct err ignored;
    if (!cluster_is_joined(runtime) ||
        (!json_has(runtime->cluster->names, id) && !json_has(runtime->cluster->arrived, id)))
        return;
    /* The luggage comes last in the daemon's start, which must not wait for the shared place. */
    if (!runtime->cluster->luggage || shared_is_down(runtime) ||
        name_release(runtime, id, &ignored) < 0 || arrival_end(runtime, id, &ignored) < 0)
        cluster_follow_up(runtime);
}

json_t *cluster_describe(struct runtime *runtime)
{
    const struct cluster *cluster = runtime->cluster;
    struct err err;
    if (shared_check(runtime, &err) < 0)
        return json_pack("{s:s, s:s, s:o, s:s}", "name", "cluster", "status", "error", "detail",
                         json_from_bytes(span_of_string(err.message)), "fix",
                         "Mend \"archive\" of config.json. Until then sandboxes run on, but new "
                         "ones can have no names, and none can move.");

    OWNED_BUF detail = {0};
    buf_printf(&detail, "Runner \"%s\" shares %s, where conditional writes work.", cluster->runner,
               archive_place(runtime).text);
    if (cluster->is_draining)
        buf_append_string(&detail, " It is draining.");
    if (json_object_size(cluster->moving) > 0)
        buf_printf(&detail, " Sandboxes on their way: %zu.", json_object_size(cluster->moving));
    return json_pack("{s:s, s:s, s:o, s:s*}", "name", "cluster", "status",
                     cluster->is_draining ? "warning" : "ok", "detail",
                     json_from_bytes(buf_span(&detail)), "fix",
                     cluster->is_draining ? "paddock drain --undo" : NULL);
}
