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

static void consider(struct survey *survey, int64_t used_ms, struct catalog_entry *entry,
                     struct image *image)
{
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

static int add_digest(json_t *digests, const char *digest)
{
    return digest ? json_object_set_new(digests, digest, json_true()) : 0;
}

/* An image that only idle copies use goes with the last of them, and is often the larger part. */
static int take_survey(struct runtime *runtime, struct survey *survey)
{
    OWNED_JSON *busy = json_object();
    OWNED_JSON *under_copies = json_object();
    OWNED_JSON *sizes = json_object();
    OWNED_JSON *spared = default_image_find(runtime);
    int result = add_digest(busy, json_get_string(spared, "digest"));
    list_for_each(struct sandbox, sandbox, &runtime->living, living_link)
        result |= add_digest(busy, machine_image_digest(sandbox->machine));
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link) {
        bool is_idle = is_idle_copy(entry);
        if (is_idle) {
            survey->bytes += entry->snapshot.size_bytes;
            consider(survey, entry->used_ms, entry, NULL);
        }
        if (!entry->is_absent)
            result |= add_digest(is_idle ? under_copies : busy,
                                 machine_image_digest(entry->snapshot.machine));
    }

    list_for_each(struct image, image, &runtime->images->all, link) {
        if (image->holders > 0 || json_has(busy, image->digest.text))
            continue;
        bool is_under_copy = json_has(under_copies, image->digest.text);
        if (is_under_copy ? !image_can_be_pulled_again(image) : !find_cluster_name(image))
            continue;
        result |= layers_note_sizes(sizes, json_object_get(image->record, "layers"));
        if (!is_under_copy)
            consider(survey, image->used_ms, NULL, image);
    }
    survey->bytes += layers_sum_sizes(sizes);
    return result;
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
        struct survey survey = {.used_ms = INT64_MAX};
        if (take_survey(runtime, &survey) < 0)
            return err_no_memory(err);
        bool is_over = survey.bytes > budget_bytes && clock_wall_ms() - survey.used_ms > SPARED_MS;
        if (!(is_over || runtime->disk_low) || !(survey.entry || survey.image))
            return 0;
        if ((survey.entry ? evict_entry(survey.entry, err)
                          : evict_image(runtime, survey.image, err)) < 0)
            return -1;
    }
}
