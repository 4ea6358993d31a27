/* Does as the schedule says, and keeps what the forecasts have learnt across restarts. */
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/pool/state.h"

/* A claim is followed by a first command, which shouldn't have to share the CPUs with a refill. */
#define REFILL_DELAY_MS 20
/* The schedule goes by the wall clock, which may jump. */
#define WAIT_MAX_MS 60000
#define SAVE_INTERVAL_MS 300000
#define DEFAULT_MEMORY_SHARE 8

static struct schedule_limits limits_of(const struct runtime *runtime)
{
    const json_t *given = json_object_get(runtime->config.document, "warm_memory_mb");
    uint64_t total_bytes = (runtime->config.total_memory_mb ?: runtime->host_memory_mb) * MIB;
    return (struct schedule_limits){
        .memory_bytes =
            given ? (uint64_t)json_integer_value(given) * MIB : total_bytes / DEFAULT_MEMORY_SHARE,
        .building = (uint32_t)MAX(runtime->host_cpus / 2, 2),
    };
}

/* Returns when to come back, in the schedule's time. */
static int64_t follow(struct shelf *const *shelves, size_t count,
                      const struct schedule_limits *limits, int64_t now_ms)
{
    struct stock *stocks[SHELVES_MAX];
    for (size_t i = 0; i < count; i++)
        stocks[i] = &shelves[i]->stock;
    for (;;) {
        struct decision decision = schedule_next(stocks, count, limits, now_ms);
        if (decision.action == DECISION_WAIT)
            return decision.until_ms;
        (decision.action == DECISION_BUILD ? shelf_build : shelf_evict)(shelves[decision.stock]);
    }
}

/* Spares have a turn of their own, so that a slow template never holds them up. */
static int64_t restock(struct runtime *runtime)
{
    static const struct schedule_limits one_by_one = {UINT64_MAX / 2, 1};
    struct pool *pool = runtime->pool;
    int64_t now_ms = clock_wall_ms();
    int64_t until_ms = follow(&pool->spares, 1, &one_by_one, now_ms);
    if (pool->shelf_count > 0) {
        struct schedule_limits limits = limits_of(runtime);
        struct shelf *shelves[SHELVES_MAX];
        size_t count = 0;
        list_for_each(struct shelf, shelf, &pool->shelves, link)
            shelves[count++] = shelf;
        int64_t others_ms = follow(shelves, count, &limits, now_ms);
        until_ms = MIN(until_ms, others_ms);
    }
    return MIN(until_ms, now_ms + WAIT_MAX_MS) - now_ms;
}

static void restock_main(void *context)
{
    struct runtime *runtime = context;
    struct pool *pool = runtime->pool;
    while (!runtime->closing) {
        int64_t wait_ms = runtime->disk_low ? WAIT_MAX_MS : restock(runtime);
        bool was_idle = pool->spares->stock.building == 0;
        fiber_wait(&pool->changed, clock_monotonic_ms() + wait_ms);
        if (was_idle && clock_monotonic_ms() - pool->claimed_ms < REFILL_DELAY_MS)
            fiber_sleep(REFILL_DELAY_MS);
    }
}

struct forecast *restock_load_forecast(struct runtime *runtime, const char *name)
{
    OWNED_BUF text = {0};
    OWNED_JSON *record = NULL;
    struct err ignored;
    if (store_get(runtime->store, STORE_FORECASTS, span_of_string(name), &text, &ignored) < 0 ||
        json_parse(buf_span(&text), &record, &ignored) < 0)
        return forecast_new();
    return forecast_decode(record);
}

static struct shelf *find_unsaved(struct pool *pool)
{
    list_for_each(struct shelf, shelf, &pool->shelves, link)
        if (shelf->template && !shelf->is_second && shelf->is_unsaved)
            return shelf;
    return NULL;
}

void restock_save_forecasts(struct runtime *runtime)
{
    struct shelf *shelf;
    for (size_t i = 0; i < SHELVES_MAX && (shelf = find_unsaved(runtime->pool)); i++) {
        OWNED_ENTRY *template = entry_hold(shelf->template);
        OWNED_JSON *record = forecast_encode(shelf->stock.forecast);
        OWNED_BUF text = {0};
        struct err err;
        shelf->is_unsaved = false;
        json_append(&text, record);
        if (!text.failed && store_put(runtime->store, STORE_FORECASTS,
                                      span_of_string(template->name), buf_span(&text), &err) < 0)
            log_line("record the demand for %s: %s", template->name, err.message);
    }
}

static void save_main(void *context)
{
    struct runtime *runtime = context;
    for (fiber_sleep(SAVE_INTERVAL_MS); !runtime->closing; fiber_sleep(SAVE_INTERVAL_MS))
        restock_save_forecasts(runtime);
}

int restock_start(struct runtime *runtime, struct err *err)
{
    return fiber_start(restock_main, runtime, NULL, err)
               ?: fiber_start(save_main, runtime, NULL, err);
}
