/* What one owner's images may take. */
#include <inttypes.h>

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

int fill_count_owners_layers(struct fill *fill, struct err *err)
{
    json_object_clear(fill->sizes);
    list_for_each(struct image, image, &fill->runtime->images->all, link)
        if (image_burdens(fill->runtime, image, fill->asker->owner) &&
            layers_note_sizes(fill->sizes, json_object_get(image->record, "layers")) < 0)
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
    if (images_count_other_names(fill->runtime->images, fill->asker->owner, name) <
        policy->quota_stored)
        return 0;
    return err_set(err, ERR_LIMIT,
                   "Policy \"%s\" allows %" PRIu64 " images (quota.stored). Delete some with "
                   "catalog_delete or `paddock image rm`.",
                   policy->name, policy->quota_stored);
}
