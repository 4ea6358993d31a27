/* A shelf's sandboxes: making them, and letting them go. */
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/pool/state.h"
#include "runtime/services/services.h"
#include "runtime/template/template.h"

/* Until one has been measured. */
#define GUESSED_MEMORY_BYTES (2 * MIB)
#define GUESSED_DOCKER_MEMORY_BYTES (128 * MIB)
/* For qemu, and the pages that a guest's kernel writes to. */
#define VM_MEMORY_BYTES (64 * MIB)
/* One that has stayed ready this long is taken to be sound. */
#define STEADY_MS 60000

struct build {
    struct shelf *shelf;
    struct sandbox *sandbox;
};

static uint64_t cost_of(const json_t *machine, uint64_t jobs_bytes)
{
    return MAX(jobs_bytes, GUESSED_MEMORY_BYTES) +
           (machine_isolation(machine) == &isolation_vm ? VM_MEMORY_BYTES : 0);
}

struct shelf *shelf_new(struct runtime *runtime, struct catalog_entry *template, json_t *machine,
                        const struct limits *limits, struct forecast *forecast)
{
    struct shelf *shelf = forecast ? malloc(sizeof(*shelf)) : NULL;
    if (!shelf) {
        forecast_free(forecast);
        return NULL;
    }
    uint64_t memory_bytes = template                           ? template_memory_bytes(template)
                            : json_get_bool(machine, "docker") ? GUESSED_DOCKER_MEMORY_BYTES
                                                               : 0;
    *shelf = (struct shelf){
        .runtime = runtime,
        .template = template ? entry_hold(template) : NULL,
        .machine = json_incref(machine),
        .limits = *limits,
        .stock = {.forecast = forecast, .memory_bytes = cost_of(machine, memory_bytes)},
        .asked_ms = clock_monotonic_ms(),
    };
    list_init(&shelf->link);
    list_init(&shelf->ready);
    list_init(&shelf->building);
    return shelf;
}

static void free_if_done(struct shelf *shelf)
{
    if (!shelf->is_retired || shelf->stock.building > 0)
        return;
    entry_release(&shelf->template);
    json_decref(shelf->machine);
    forecast_free(shelf->stock.forecast);
    free(shelf->failure);
    free(shelf);
}

void shelf_retire(struct shelf *shelf)
{
    list_remove(&shelf->link);
    shelf_clear(shelf);
    shelf->is_retired = true;
    free_if_done(shelf);
}

static void note_failure(struct shelf *shelf, const struct err *err)
{
    if (!shelf->failure)
        log_line("make a sandbox of %s ahead: %s",
                 shelf->template ? entry_label(shelf->template).text
                                 : machine_image_name(shelf->machine),
                 err->message);
    free(shelf->failure);
    shelf->failure = strdup(err->message);
    forecast_note_failure(shelf->stock.forecast, clock_wall_ms());
}

static bool is_fit(const struct sandbox *sandbox)
{
    const struct runtime *runtime = sandbox->runtime;
    struct err ignored;
    return init_link_is_open(sandbox->init) && !sandbox->lock.held && !runtime->closing &&
           !runtime->disk_low && services_check(sandbox, &ignored) == 0 &&
           (sandbox->isolation != &isolation_vm ||
            sandbox->vm.is_emulated == runtime->config.emulates_vms) &&
           (!machine_is_host(sandbox->machine) ||
            strcmp(sandbox->image.text, runtime->image.text) == 0);
}

static struct sandbox *take(struct shelf *shelf, struct sandbox *sandbox)
{
    list_remove(&sandbox->link);
    shelf->stock.ready--;
    return sandbox;
}

/* Services that fail after they were ready count as a failure, or they'd be started without end. */
static void drop(struct shelf *shelf, struct sandbox *sandbox)
{
    struct err err;
    if (services_check(sandbox, &err) < 0) {
        note_failure(shelf, &err);
        shelf->has_lapsed = true;
    }
    unclaimed_discard(sandbox);
}

static void forgive_lapse(struct shelf *shelf)
{
    if (shelf->has_lapsed)
        free(TAKE(shelf->failure));
    shelf->has_lapsed = false;
}

void shelf_drop_unfit(struct shelf *shelf)
{
    list_for_each(struct sandbox, sandbox, &shelf->ready, link)
        if (!is_fit(sandbox))
            drop(shelf, take(shelf, sandbox));
    if (shelf->stock.ready > 0 && clock_monotonic_ms() - shelf->filled_ms > STEADY_MS)
        forgive_lapse(shelf);
}

struct sandbox *shelf_take(struct shelf *shelf)
{
    list_for_each(struct sandbox, sandbox, &shelf->ready, link) {
        if (is_fit(take(shelf, sandbox))) {
            forgive_lapse(shelf);
            return sandbox;
        }
        drop(shelf, sandbox);
    }
    return NULL;
}

void shelf_evict(struct shelf *shelf)
{
    struct sandbox *oldest = list_first(&shelf->ready, struct sandbox, link);
    if (oldest)
        unclaimed_discard(take(shelf, oldest));
}

void shelf_clear(struct shelf *shelf)
{
    while (shelf->stock.ready > 0)
        shelf_evict(shelf);
    list_for_each(struct sandbox, sandbox, &shelf->building, link) {
        sandbox->fetch_unwanted = true;
        fiber_cancel(sandbox->fetcher);
    }
}

static int prepare(struct shelf *shelf, struct sandbox *sandbox, struct err *err)
{
    OWNED_PIN origin = {0};
    if (shelf->template) {
        snapshot_pin(shelf->template, &origin);
        sandbox->first_image = shelf->template->snapshot.image;
    }
    if (unclaimed_start(sandbox, shelf->template ? &origin : NULL, err) < 0)
        return -1;
    if (!shelf->template && !sandbox->services)
        return 0;

    uint64_t bytes;
    if (template_await_health(
            sandbox, shelf->template ? shelf->template->snapshot.definition : NULL, err) < 0 ||
        sandbox_measure_memory(sandbox, &bytes, err) < 0)
        return -1;
    shelf->stock.memory_bytes = cost_of(shelf->machine, bytes);
    return 0;
}

static void build_main(void *context)
{
    OWNED struct build *build = context;
    struct shelf *shelf = build->shelf;
    struct sandbox *sandbox = build->sandbox;
    struct runtime *runtime = shelf->runtime;
    int64_t began_ms = clock_monotonic_ms();
    struct err err;
    int result = prepare(shelf, sandbox, &err);

    list_remove(&sandbox->link);
    shelf->stock.building--;
    sandbox->fetcher = NULL;
    if (result == 0 && !sandbox->fetch_unwanted && is_fit(sandbox)) {
        shelf->filled_ms = clock_monotonic_ms();
        if (!shelf->has_lapsed) {
            forecast_note_build(shelf->stock.forecast, shelf->filled_ms - began_ms);
            free(TAKE(shelf->failure));
        }
        list_append(&shelf->ready, &sandbox->link);
        shelf->stock.ready++;
    } else {
        if (result == 0)
            err_record(&err, ERR_UNAVAILABLE, "It was of no use by the time that it was ready.");
        if (!sandbox->fetch_unwanted)
            note_failure(shelf, &err);
        unclaimed_discard(sandbox);
    }
    free_if_done(shelf);
    fiber_wake_all(&runtime->pool->changed);
    runtime_chore_end(runtime);
}

void shelf_build(struct shelf *shelf)
{
    OWNED struct build *build = malloc(sizeof(*build));
    OWNED_SANDBOX *sandbox = unclaimed_new(shelf->runtime, shelf->machine, &shelf->limits);
    struct err err;
    if ((build && sandbox ? fiber_start(build_main, build, &sandbox->fetcher, &err)
                          : err_no_memory(&err)) < 0) {
        note_failure(shelf, &err);
        return;
    }
    runtime_chore_begin(shelf->runtime);
    list_append(&shelf->building, &sandbox->link);
    shelf->stock.building++;
    *TAKE(build) = (struct build){shelf, TAKE(sandbox)};
}
