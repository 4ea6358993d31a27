/* Which shelves there are, and which of them serves a request. */
#include "runtime/base/clock.h"
#include "runtime/oci/default.h"
#include "runtime/pool/state.h"
#include "runtime/sandbox/job.h"
#include "runtime/template/template.h"

/* Of the shelves that are no template's. */
#define IMAGE_SHELVES_MAX 32
#define IMAGE_SHELF_LIFE_MS ((int64_t)2 * 24 * 60 * 60 * 1000)

static void add(struct pool *pool, struct shelf *shelf)
{
    list_append(&pool->shelves, &shelf->link);
    pool->shelf_count++;
}

static void retire(struct pool *pool, struct shelf *shelf)
{
    shelf_retire(shelf);
    pool->shelf_count--;
}

/* A VM can't grow, and its guest could use all of a larger one. */
static bool has_same_shape(const struct limits *a, const struct limits *b)
{
    struct vm_limits limits[] = {vm_limits_of(a), vm_limits_of(b)};
    struct vm_shape first = vm_shape_for(&limits[0]);
    struct vm_shape second = vm_shape_for(&limits[1]);
    return first.memory_mb == second.memory_mb && first.cpus == second.cpus;
}

/* A service keeps the limits that its job began with, and may have sized itself by the memory. */
static bool suits(const struct shelf *shelf, const json_t *machine, const struct limits *limits)
{
    if (!machine_has_same_image(shelf->machine, machine) || json_get_bool(machine, "builder") ||
        json_get_bool(shelf->machine, "docker") != json_get_bool(machine, "docker") ||
        machine_isolation(shelf->machine) != machine_isolation(machine))
        return false;
    if (machine_isolation(machine) == &isolation_vm && !has_same_shape(&shelf->limits, limits))
        return false;
    return !machine_has_services(machine) ||
           (job_limits_equal(shelf->runtime, machine, &shelf->limits, limits) &&
            limits->memory_mb >= shelf->limits.memory_mb);
}

static struct shelf *find_template(const struct pool *pool, const struct sandbox_id *id,
                                   const json_t *machine)
{
    list_for_each(struct shelf, shelf, &pool->shelves, link)
        if (shelf->template && strcmp(shelf->template->id.text, id->text) == 0 &&
            machine_isolation(shelf->machine) == machine_isolation(machine))
            return shelf;
    return NULL;
}

/* Under the other isolation than its build's, a template has a shelf once it is asked for. */
static struct shelf *find_or_add_template(struct runtime *runtime, const struct sandbox_id *id,
                                          const json_t *machine)
{
    struct pool *pool = runtime->pool;
    struct shelf *shelf = find_template(pool, id, machine);
    struct catalog_entry *template = shelf ? NULL : catalog_find_id(runtime, id);
    const struct shelf *own = template ? find_template(pool, id, template->snapshot.machine) : NULL;
    if (!own || pool->shelf_count == SHELVES_MAX || machine_nests(own->machine))
        return shelf;

    OWNED_JSON *other = json_incref(own->machine);
    struct err ignored;
    if (machine_change(&other, "vm", json_incref(json_object_get(machine, "vm")), &ignored) < 0 ||
        !(shelf = shelf_new(runtime, template, other, &own->limits, forecast_new())))
        return NULL;
    shelf->stock.max = own->stock.max;
    shelf->is_second = true;
    add(pool, shelf);
    return shelf;
}

static struct shelf *find_machine(struct pool *pool, const json_t *machine,
                                  const struct limits *limits)
{
    if (suits(pool->spares, machine, limits))
        return pool->spares;
    list_for_each(struct shelf, shelf, &pool->shelves, link)
        if (!shelf->template && suits(shelf, machine, limits))
            return shelf;
    return NULL;
}

static struct shelf *add_machine(struct runtime *runtime, json_t *machine,
                                 const struct limits *limits)
{
    struct pool *pool = runtime->pool;
    struct shelf *stalest = NULL;
    size_t count = 0;
    if (json_has(machine, "pull") || json_get_bool(machine, "builder") ||
        runtime->config.spares == 0)
        return NULL;
    list_for_each(struct shelf, shelf, &pool->shelves, link) {
        count += !shelf->template;
        if (!shelf->template && (!stalest || shelf->asked_ms < stalest->asked_ms))
            stalest = shelf;
    }
    if (stalest && count >= IMAGE_SHELVES_MAX)
        retire(pool, stalest);

    struct shelf *shelf = pool->shelf_count < SHELVES_MAX
                              ? shelf_new(runtime, NULL, machine, limits, forecast_new())
                              : NULL;
    if (shelf) {
        shelf->stock.max = runtime->config.spares;
        add(pool, shelf);
    }
    return shelf;
}

static void note_interest(struct pool *pool, struct shelf *shelf)
{
    shelf->asked_ms = clock_monotonic_ms();
    shelf->is_unsaved = true;
    fiber_wake_all(&pool->changed);
}

/* An image without Docker starts quickly, so only pool_expect() gives it a shelf. */
static struct shelf *find_for(struct runtime *runtime, const struct sandbox_spec *spec)
{
    const struct limits *limits = &spec->settings.limits;
    if (json_array_size(spec->volumes) > 0 || json_has(spec->machine, "pull"))
        return NULL;
    if (spec->origin) {
        struct shelf *shelf =
            find_or_add_template(runtime, &spec->origin->tree.holder, spec->machine);
        return shelf && suits(shelf, spec->machine, limits) ? shelf : NULL;
    }
    if (json_has(spec->machine, "template"))
        return NULL;
    struct shelf *shelf = find_machine(runtime->pool, spec->machine, limits);
    return shelf || !json_get_bool(spec->machine, "docker")
               ? shelf
               : add_machine(runtime, spec->machine, limits);
}

struct sandbox *pool_claim(struct runtime *runtime, const struct sandbox_spec *spec)
{
    struct pool *pool = runtime->pool;
    struct shelf *shelf = pool ? find_for(runtime, spec) : NULL;
    if (!shelf)
        return NULL;
    struct sandbox *sandbox = shelf_take(shelf);
    forecast_note_claim(shelf->stock.forecast, clock_wall_ms());
    note_interest(pool, shelf);
    pool->claimed_ms = shelf->asked_ms;
    *(sandbox ? &pool->warm_claims : &pool->cold_claims) += 1;
    return sandbox;
}

static json_t *describe(const struct shelf *shelf)
{
    const struct stock *stock = &shelf->stock;
    // clang-format off
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:o*}",
        "min", (json_int_t)stock->min,
        "max", (json_int_t)stock->max,
        "ready", (json_int_t)stock->ready,
        "building", (json_int_t)stock->building,
        "target", (json_int_t)stock->target,
        "failure", shelf->failure ? json_from_bytes(span_of_string(shelf->failure)) : NULL);
    // clang-format on
}

json_t *pool_expect(struct runtime *runtime, struct catalog_entry *template, json_t *machine,
                    const struct limits *limits, uint32_t count)
{
    struct pool *pool = runtime->pool;
    if (!pool || runtime->closing)
        return NULL;
    struct shelf *shelf = template ? find_or_add_template(runtime, &template->id, machine)
                                   : find_machine(pool, machine, limits) ?: add_machine(runtime, machine, limits);
    if (!shelf || shelf->stock.max == 0)
        return NULL;
    forecast_note_intent(shelf->stock.forecast, clock_wall_ms(), count);
    note_interest(pool, shelf);
    return describe(shelf);
}

/* The demand is for the name, so a new version inherits the forecast. */
static void add_template(struct runtime *runtime, struct catalog_entry *template)
{
    struct pool *pool = runtime->pool;
    struct forecast *forecast = NULL;
    list_for_each(struct shelf, old, &pool->shelves, link) {
        if (!old->template || old->is_second || strcmp(old->template->name, template->name) != 0)
            continue;
        OWNED_JSON *record = forecast_encode(old->stock.forecast);
        forecast = forecast_decode(record);
        retire(pool, old);
        break;
    }

    if (pool->shelf_count == SHELVES_MAX) {
        forecast_free(forecast);
        return;
    }
    struct limits limits = template_limits(template);
    struct shelf *shelf = shelf_new(runtime, template, template->snapshot.machine, &limits,
                                    forecast ?: restock_load_forecast(runtime, template->name));
    if (!shelf)
        return;
    template_pool_bounds(template->snapshot.definition, &shelf->stock.min, &shelf->stock.max);
    shelf->is_unsaved = forecast != NULL;
    add(pool, shelf);
}

static bool is_outdated(const struct shelf *shelf)
{
    if (shelf->template) {
        /* A new version inherits its forecast, once that is on this runner. */
        const struct catalog_entry *latest = catalog_find_latest(
            shelf->runtime, ENTRY_TEMPLATE, TEMPLATE_OWNER, shelf->template->name);
        return !latest || (latest != shelf->template && !latest->is_absent);
    }
    const char *digest = machine_image_digest(shelf->machine);
    return (digest && !images_is_named(shelf->runtime, digest)) ||
           clock_monotonic_ms() - shelf->asked_ms > IMAGE_SHELF_LIFE_MS;
}

/* There are none until the default image is here. */
static void review_spares(struct runtime *runtime)
{
    struct pool *pool = runtime->pool;
    OWNED_JSON *pin = default_image_find(runtime);
    OWNED_JSON *machine = pin ? json_pack("{s:O}", "image", pin) : NULL;
    struct shelf *fresh =
        machine_has_same_image(pool->spares->machine, machine)
            ? NULL
            : shelf_new(runtime, NULL, machine, &sandbox_default_settings.limits, forecast_new());
    if (fresh) {
        shelf_retire(pool->spares);
        pool->spares = fresh;
    }
    bool is_wanted = machine || default_image_is_host(runtime);
    pool->spares->stock.min = pool->spares->stock.max = is_wanted ? runtime->config.spares : 0;
    shelf_drop_unfit(pool->spares);
}

void pool_review(struct runtime *runtime)
{
    struct pool *pool = runtime->pool;
    if (!pool || runtime->closing)
        return;
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (entry->kind == ENTRY_TEMPLATE && !entry->is_absent && template_is_latest(entry) &&
            !find_template(pool, &entry->id, entry->snapshot.machine))
            add_template(runtime, entry);

    default_image_review(runtime);
    review_spares(runtime);
    list_for_each(struct shelf, shelf, &pool->shelves, link) {
        if (!shelf->template)
            shelf->stock.max = runtime->config.spares;
        if (is_outdated(shelf))
            retire(pool, shelf);
        else
            shelf_drop_unfit(shelf);
    }
    fiber_wake_all(&pool->changed);
}

int pool_start(struct runtime *runtime, struct err *err)
{
    OWNED struct pool *pool = calloc(1, sizeof(*pool));
    if (!pool || !(pool->spares = shelf_new(runtime, NULL, NULL, &sandbox_default_settings.limits,
                                            forecast_new())))
        return err_no_memory(err);
    list_init(&pool->shelves);
    fiber_queue_init(&pool->changed);
    runtime->pool = TAKE(pool);
    pool_review(runtime);
    return restock_start(runtime, err);
}

void pool_stop(struct runtime *runtime)
{
    if (!runtime->pool)
        return;
    shelf_clear(runtime->pool->spares);
    list_for_each(struct shelf, shelf, &runtime->pool->shelves, link)
        shelf_clear(shelf);
    restock_save_forecasts(runtime);
}

json_t *pool_describe(const struct runtime *runtime, const struct catalog_entry *template)
{
    const struct shelf *shelf =
        runtime->pool ? find_template(runtime->pool, &template->id, template->snapshot.machine)
                      : NULL;
    return shelf ? describe(shelf) : NULL;
}

static bool may_serve(const struct shelf *shelf, const struct catalog_entry *template,
                      const char *digest, const json_t *arguments)
{
    const char *isolation = json_get_string(arguments, "isolation");
    if (shelf->stock.ready == 0 || shelf->template != template ||
        (isolation && strcmp(isolation, machine_isolation(shelf->machine)->name) != 0))
        return false;
    return template ||
           (strcmp(machine_image_digest(shelf->machine) ?: "", digest ?: "") == 0 &&
            json_get_bool(shelf->machine, "docker") == json_get_bool(arguments, "docker"));
}

bool pool_has_ready(const struct runtime *runtime, const struct catalog_entry *template,
                    const char *digest, const json_t *arguments)
{
    const struct pool *pool = runtime->pool;
    if (!pool || json_array_size(json_object_get(arguments, "volumes")) > 0)
        return false;
    list_for_each(const struct shelf, shelf, &pool->shelves, link)
        if (may_serve(shelf, template, digest, arguments))
            return true;
    return may_serve(pool->spares, template, digest, arguments);
}

struct pool_totals pool_count(const struct runtime *runtime)
{
    const struct pool *pool = runtime->pool;
    if (!pool)
        return (struct pool_totals){0};
    struct pool_totals totals = {.spares = pool->spares->stock.ready,
                                 .warm_claims = pool->warm_claims,
                                 .cold_claims = pool->cold_claims};
    list_for_each(const struct shelf, shelf, &pool->shelves, link) {
        totals.others += shelf->stock.ready;
        totals.others_memory_bytes += shelf->stock.ready * shelf->stock.memory_bytes;
    }
    return totals;
}
