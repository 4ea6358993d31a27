/* Keeping this runner's copies within bounds. What the shared place lacks is no copy, and stays. */
#include "runtime/base/clock.h"
#include "runtime/cluster/catalog_state.h"
#include "runtime/oci/claims.h"
#include "runtime/oci/default.h"
#include "runtime/sandbox/machine.h"

#define DEFAULT_CACHE_MB 20480
/* Or one that is larger than the cache would be downloaded for each of its sandboxes. */
#define SPARED_MS 60000

struct survey {
    uint64_t bytes;
    /* The least recently used: one of the two. */
    int64_t used_ms;
    struct catalog_entry *entry;
    struct image *image;
};

static void count(struct survey *survey, uint64_t bytes, int64_t used_ms,
                  struct catalog_entry *entry, struct image *image)
{
    survey->bytes += bytes;
    if (used_ms < survey->used_ms)
        *survey = (struct survey){survey->bytes, used_ms, entry, image};
}

/* The pool holds the templates that it keeps warm. */
static bool is_idle_copy(const struct catalog_entry *entry)
{
    return entry->state == ENTRY_READY && !entry->is_absent && entry->holders == 0 &&
           !entry->snapshot.memory && entries_find_note(entry);
}

static const json_t *find_cluster_name(const struct image *image)
{
    const json_t *claim;
    for_each_item(claim, claims_of(image))
        if (json_get_bool(claim, "cluster"))
            return claim;
    return NULL;
}

static struct survey take_survey(struct runtime *runtime)
{
    struct survey survey = {.used_ms = INT64_MAX};
    OWNED_JSON *spared = default_image_find(runtime);
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (is_idle_copy(entry))
            count(&survey, entry->snapshot.size_bytes, entry->used_ms, entry, NULL);
    list_for_each(struct image, image, &runtime->images->all, link)
        if (find_cluster_name(image) && !note_says(spared, "digest", image->digest.text) &&
            !image_is_in_use(runtime, image))
            count(&survey, image_size_bytes(image->record), image->used_ms, NULL, image);
    return survey;
}

static int evict_entry(struct catalog_entry *found, struct err *err)
{
    OWNED_ENTRY *entry = entry_hold(found);
    return entry_drop(entry, err) ?: entries_follow(view_of(entry->runtime, entry->owner), err);
}

/* Without a name, images_tend() removes it. */
static int evict_image(struct runtime *runtime, struct image *found, struct err *err)
{
    OWNED_IMAGE *image = found;
    image->holders++;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    const json_t *claim = find_cluster_name(image);
    int result =
        claim ? image_take_name(runtime, image, note_text(claim, "owner"), name_of(claim), err) : 0;
    fiber_unlock(&runtime->images->records_lock);
    return result;
}

int copies_evict(struct runtime *runtime, struct err *err)
{
    const json_t *given =
        json_object_get(json_object_get(runtime->config.document, "cluster"), "cache_mb");
    uint64_t budget_bytes = (given ? (uint64_t)json_integer_value(given) : DEFAULT_CACHE_MB) * MIB;
    for (;;) {
        struct survey survey = take_survey(runtime);
        bool is_over = survey.bytes > budget_bytes && clock_wall_ms() - survey.used_ms > SPARED_MS;
        if (!(is_over || runtime->disk_low) || !(survey.entry || survey.image))
            return 0;
        if ((survey.entry ? evict_entry(survey.entry, err)
                          : evict_image(runtime, survey.image, err)) < 0)
            return -1;
    }
}
