/* What one owner's images may take. */
#include <inttypes.h>

#include "runtime/cluster/catalog.h"
#include "runtime/oci/claims.h"
#include "runtime/oci/fill.h"

void images_lift_quotas(struct policy *policy)
{
    policy->quota_images_mb = policy->quota_stored = UINT32_MAX;
}

int fill_over_quota(const struct fill *fill, struct err *err)
{
    const struct policy *policy = fill->asker->policy;
    return err_set(
        err, ERR_LIMIT,
        "It expands past the limit: policy \"%s\" allows %" PRIu64 " MB for all your "
        "images, unpacked (quota.images_mb). Delete some with catalog_delete or `paddock "
        "image rm`, or have the operator raise it.",
        policy->name, policy->quota_images_mb);
}

uint64_t fill_room_bytes(const struct fill *fill)
{
    uint64_t quota_bytes = fill->asker->policy->quota_images_mb * MIB;
    return quota_bytes - MIN(layers_sum_sizes(fill->sizes), quota_bytes);
}

int fill_charge(struct fill *fill, const char *digest, uint64_t bytes, struct err *err)
{
    if (!json_has(fill->sizes, digest) && bytes > fill_room_bytes(fill))
        return fill_over_quota(fill, err);
    if (json_object_set_new(fill->sizes, digest, json_integer((json_int_t)bytes)) < 0)
        return err_no_memory(err);
    return 0;
}

/* A new array of the notes of the owner's own names in a cluster. */
static json_t *list_shared(const struct fill *fill)
{
    OWNED_JSON *all = catalog_list_images(fill->runtime, fill->asker->owner);
    json_t *own = all ? json_array() : NULL;
    json_t *note;
    for_each_item(note, all)
        if (is_own(note, fill->asker->owner))
            json_array_append(own, note);
    return own;
}

/* Those that have no copy here. */
static size_t count_shared_names(const struct fill *fill, const char *except)
{
    OWNED_JSON *shared = list_shared(fill);
    size_t count = 0;
    const json_t *note;
    for_each_item(note, shared) {
        const struct image *image = image_find(
            fill->runtime->images, json_get_string(json_object_get(note, "image"), "digest"));
        count += strcmp(name_of(note), except) != 0 &&
                 !(image && image_has_own_name(image, fill->asker->owner, name_of(note)));
    }
    return count;
}

int fill_count_owners_layers(struct fill *fill, struct err *err)
{
    OWNED_JSON *shared = list_shared(fill);
    const json_t *note;
    json_object_clear(fill->sizes);
    for_each_item(note, shared)
        if (layers_note_sizes(fill->sizes, image_original_layers(json_object_get(note, "image"))) <
            0)
            return err_no_memory(err);
    list_for_each(struct image, image, &fill->runtime->images->all, link)
        if (image_burdens(fill->runtime, image, fill->asker->owner) &&
            layers_note_sizes(fill->sizes, image_original_layers(image->record)) < 0)
            return err_no_memory(err);
    return 0;
}

/* Other work of the owner's may have ended meanwhile. */
int fill_check_quota(struct fill *fill, const char *name, struct err *err)
{
    if (fill_count_owners_layers(fill, err) < 0)
        return -1;
    for (size_t i = 0; i < fill->manifest->layer_count; i++)
        if (fill_charge(fill, fill->manifest->layers[i].digest.text, fill->slots[i].bytes, err) < 0)
            return -1;

    const struct policy *policy = fill->asker->policy;
    if (images_count_other_names(fill->runtime->images, fill->asker->owner, name) +
            count_shared_names(fill, name) <
        policy->quota_stored)
        return 0;
    return err_set(err, ERR_LIMIT,
                   "Policy \"%s\" allows %" PRIu64 " images (quota.stored). Delete some with "
                   "catalog_delete or `paddock image rm`.",
                   policy->name, policy->quota_stored);
}
