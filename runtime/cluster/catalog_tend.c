/* What a runner does by itself: it follows the shared place, and keeps its templates at hand. */
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/cluster/catalog_state.h"
#include "runtime/oci/claims.h"
#include "runtime/template/template.h"

#define POLL_MS 2000
/* So that the cost doesn't grow with the number of owners. */
#define OWNERS_PER_POLL 2
#define FOLLOWED_MS 600000
#define RECOVER_MS 600000
#define PREFETCH_RETRY_MS 15000

static void poll_owners(struct runtime *runtime)
{
    struct list *views = &runtime->catalog->cache->views;
    struct view *due[OWNERS_PER_POLL];
    size_t count = 0;
    list_for_each(struct view, view, views, link)
        if (count < OWNERS_PER_POLL && view->owner[0] != '\0' &&
            (view->succeeded == 0 || json_object_size(view->live) > 0 ||
             clock_monotonic_ms() - view->asked_ms < FOLLOWED_MS))
            due[count++] = view;
    for (size_t i = 0; i < count; i++) {
        list_remove(&due[i]->link);
        list_append(views, &due[i]->link);
        view_want(due[i]);
    }
}

static void prefetch_templates(struct runtime *runtime)
{
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link) {
        uint32_t min, max;
        struct err ignored;
        if (entry->kind != ENTRY_TEMPLATE || !entry->is_absent || !template_is_latest(entry))
            continue;
        template_pool_bounds(entry->snapshot.definition, &min, &max);
        if (max > 0 && !runtime->disk_low && clock_wall_ms() - entry->used_ms > PREFETCH_RETRY_MS)
            catalog_await(entry, &(struct catalog_wait){0}, &ignored);
    }
}

static int tend(struct runtime *runtime, int64_t *recovered_ms, struct err *err)
{
    struct catalog_cache *cache = runtime->catalog->cache;
    if (view_read(view_of(runtime, TEMPLATE_OWNER), err) < 0)
        return -1;
    poll_owners(runtime);
    prefetch_templates(runtime);
    if (copies_evict(runtime, err) < 0 || holds_tend(runtime, err) < 0)
        return -1;
    if (!cache->has_unsettled && clock_monotonic_ms() - *recovered_ms < RECOVER_MS)
        return 0;
    cache->has_unsettled = false;
    *recovered_ms = clock_monotonic_ms();
    int result = changes_recover(runtime, err);
    cache->has_unsettled |= result < 0 && err->code == ERR_UNAVAILABLE;
    return result;
}

static void tend_main(void *context)
{
    struct runtime *runtime = context;
    int64_t recovered_ms = 0;
    /* The pool is the last to start, and never does on a host that can run no sandbox. */
    while (!runtime->pool && runtime->facts.blocker[0] == '\0')
        fiber_sleep(POLL_MS / 100);
    for (bool is_failing = false; runtime->pool && !runtime->closing; fiber_sleep(POLL_MS)) {
        struct err err;
        bool failed = tend(runtime, &recovered_ms, &err) < 0;
        if (failed && !is_failing)
            log_line("follow the cluster's catalog: %s", err.message);
        is_failing = failed;
    }
}

/* What was deleted while this runner was away must go here too. */
static int follow_copies(struct runtime *runtime, struct err *err)
{
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (entry->shared && !view_of(runtime, entry->owner))
            return err_no_memory(err);
    list_for_each(struct image, image, &runtime->images->all, link) {
        OWNED_JSON *claims = json_incref(claims_of(image));
        const json_t *claim;
        for_each_item(claim, claims) {
            const char *owner = note_text(claim, "owner");
            if (json_get_bool(claim, "cluster") && !view_of(runtime, owner))
                return err_no_memory(err);
            /* The last daemon died just as this one had come. */
            if (span_starts_with(span_of_string(owner), IMAGES_COPY_PREFIX) &&
                name_of(claim)[0] != '\0' && image_take_name(runtime, image, owner, NULL, err) < 0)
                return -1;
        }
    }
    return 0;
}

int catalog_cache_start(struct runtime *runtime, struct err *err)
{
    if (!runtime->config.cluster.is_joined)
        return 0;
    struct catalog_cache *cache = runtime->catalog->cache = calloc(1, sizeof(*cache));
    if (!cache)
        return err_no_memory(err);
    list_init(&cache->views);
    list_init(&cache->changes);
    list_init(&cache->errands);
    cache->has_unsettled = true;
    return follow_copies(runtime, err) ?: fiber_start(tend_main, runtime, NULL, err);
}
