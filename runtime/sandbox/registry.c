/* The sandboxes in memory: their references, and finding them. */
#include <search.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/catalog/volumes.h"
#include "runtime/sandbox/memory_image.h"
#include "runtime/services/services.h"
#include "runtime/trace/trace.h"

const struct sandbox_settings sandbox_default_settings = {
    .limits = {.cpus = 1, .memory_mb = 1024, .disk_mb = 3072, .pids = 1024},
    .auto_stop_minutes = 15,
    .auto_archive_minutes = 7 * 24 * 60,
};

void sandbox_settings_hold(struct sandbox_settings *settings)
{
    json_incref(settings->labels);
    json_incref(settings->allow);
    json_incref(settings->secrets);
}

void sandbox_settings_release(struct sandbox_settings *settings)
{
    json_decref(settings->labels);
    json_decref(settings->allow);
    json_decref(settings->secrets);
}

const char *sandbox_state_name(enum sandbox_state state)
{
    static const char *const names[] = {
        [SANDBOX_CREATING] = "creating", [SANDBOX_STARTED] = "started",
        [SANDBOX_PAUSED] = "paused",     [SANDBOX_STOPPED] = "stopped",
        [SANDBOX_ARCHIVED] = "archived", [SANDBOX_ERROR] = "error",
    };
    return names[state];
}

struct sandbox *sandbox_new(struct runtime *runtime)
{
    struct sandbox *sandbox = calloc(1, sizeof(*sandbox));
    if (!sandbox)
        return NULL;
    sandbox->history = history_new();
    if (!sandbox->history) {
        free(sandbox);
        return NULL;
    }
    sandbox->runtime = runtime;
    sandbox->holders = 1;
    sandbox->isolation = &isolation_namespace;
    list_init(&sandbox->link);
    list_init(&sandbox->vm.calls);
    list_append(&runtime->living, &sandbox->living_link);
    fiber_lock_init(&sandbox->lock);
    fiber_lock_init(&sandbox->workspace.lock);
    fiber_queue_init(&sandbox->changed);
    uv_timer_init(uv_default_loop(), &sandbox->watch.timer);
    return sandbox;
}

struct sandbox *sandbox_hold(struct sandbox *sandbox)
{
    if (sandbox)
        sandbox->holders++;
    return sandbox;
}

static void sandbox_free(uv_handle_t *timer)
{
    struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, watch.timer);
    sandbox_settings_release(&sandbox->settings);
    list_remove(&sandbox->living_link);
    json_decref(sandbox->machine);
    json_decref(sandbox->standing);
    json_decref(sandbox->clone);
    json_decref(sandbox->lineage);
    json_decref(sandbox->workspace.project);
    news_free(&sandbox->workspace.news);
    free(sandbox->denials);
    history_free(sandbox->history);
    volumes_detach(sandbox);
    trace_release(sandbox);
    json_decref(sandbox->env);
    free(sandbox->failure);
    free(sandbox->archiving.failure);
    json_decref(sandbox->archiving.warnings);
    free(sandbox);
}

void sandbox_release(struct sandbox **sandbox)
{
    struct sandbox *released = TAKE(*sandbox);
    if (!released || --released->holders > 0)
        return;
    services_end(released);
    memory_image_release(&released->vm.image);
    init_link_close(&released->init);
    uv_close((uv_handle_t *)&released->watch.timer, sandbox_free);
}

int sandbox_start_fiber(struct sandbox *sandbox, fiber_main *function, struct err *err)
{
    if (fiber_start(function, sandbox, NULL, err) < 0)
        return -1;
    sandbox_hold(sandbox);
    return 0;
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(((const struct sandbox *)a)->id.text, ((const struct sandbox *)b)->id.text);
}

static int compare_names(const void *a, const void *b)
{
    const struct sandbox *first = a;
    const struct sandbox *second = b;
    return strcmp(first->owner, second->owner) ?: strcmp(first->name, second->name);
}

static int compare_requests(const void *a, const void *b)
{
    const struct sandbox *first = a;
    const struct sandbox *second = b;
    return memcmp(&first->created_by, &second->created_by, sizeof(first->created_by))
               ?: strcmp(first->owner, second->owner);
}

/* The forks of one request are all equal there, and it holds only the first. */
static void remove_from_trees(struct sandbox *sandbox)
{
    struct runtime *runtime = sandbox->runtime;
    struct sandbox **listed = tfind(sandbox, &runtime->by_request, compare_requests);
    if (listed && *listed == sandbox)
        tdelete(sandbox, &runtime->by_request, compare_requests);
    tdelete(sandbox, &runtime->by_id, compare_ids);
    tdelete(sandbox, &runtime->by_name, compare_names);
    runtime->registry_changes++;
}

int64_t registry_next_time_us(struct runtime *runtime)
{
    runtime->last_created_us = MAX(clock_read_us(CLOCK_REALTIME), runtime->last_created_us + 1);
    return runtime->last_created_us;
}

int registry_add(struct sandbox *sandbox, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    if (!tsearch(sandbox, &runtime->by_id, compare_ids) ||
        !tsearch(sandbox, &runtime->by_name, compare_names) ||
        !tsearch(sandbox, &runtime->by_request, compare_requests)) {
        remove_from_trees(sandbox);
        return err_no_memory(err);
    }
    runtime->registry_changes++;
    /* Records load in the order of their keys, which is not quite that of creation. */
    struct list *next = &runtime->sandboxes;
    while (next->previous != &runtime->sandboxes &&
           CONTAINER_OF(next->previous, struct sandbox, link)->created_us > sandbox->created_us)
        next = next->previous;
    list_append(next, &sandbox_hold(sandbox)->link);
    runtime->last_created_us = MAX(runtime->last_created_us, sandbox->created_us);
    return 0;
}

void registry_remove(struct sandbox *sandbox)
{
    remove_from_trees(sandbox);
    list_remove(&sandbox->link);
    sandbox->deleted = true;
    fiber_wake_all(&sandbox->changed);
    sandbox_release(&sandbox);
}

struct sandbox *registry_find(struct runtime *runtime, const char *owner, const char *id_or_name)
{
    struct sandbox key;
    struct sandbox **found = NULL;
    if (sandbox_id_parse(id_or_name, &key.id) == 0) {
        found = tfind(&key, &runtime->by_id, compare_ids);
    } else if (strlen(id_or_name) <= SANDBOX_NAME_MAX) {
        snprintf(key.owner, sizeof(key.owner), "%s", owner);
        snprintf(key.name, sizeof(key.name), "%s", id_or_name);
        found = tfind(&key, &runtime->by_name, compare_names);
    }
    return found && strcmp((*found)->owner, owner) == 0 ? *found : NULL;
}

struct sandbox *registry_find_created_by(struct runtime *runtime, const char *owner,
                                         const struct request_id *request)
{
    struct sandbox key = {.created_by = *request};
    snprintf(key.owner, sizeof(key.owner), "%s", owner);
    struct sandbox **found = tfind(&key, &runtime->by_request, compare_requests);
    return found ? *found : NULL;
}

struct sandbox *registry_find_id(struct runtime *runtime, const struct sandbox_id *id)
{
    struct sandbox key = {.id = *id};
    struct sandbox **found = tfind(&key, &runtime->by_id, compare_ids);
    return found ? *found : NULL;
}

bool sandbox_matches(const struct sandbox *sandbox, const char *owner, json_t *labels)
{
    const char *key;
    json_t *value;
    json_object_foreach(labels, key, value) {
        if (!json_equal(value, json_object_get(sandbox->settings.labels, key)))
            return false;
    }
    return !sandbox->deleted && strcmp(sandbox->owner, owner) == 0;
}

int registry_snapshot(struct runtime *runtime, struct sandbox_list *out_list, struct err *err)
{
    size_t count = 0;
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        count++;

    *out_list = (struct sandbox_list){.items = calloc(count + 1, sizeof(void *))};
    if (!out_list->items)
        return err_no_memory(err);
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        out_list->items[out_list->count++] = sandbox_hold(sandbox);
    return 0;
}

void sandbox_list_free(struct sandbox_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        sandbox_release(&list->items[i]);
    free(list->items);
    *list = (struct sandbox_list){0};
}
