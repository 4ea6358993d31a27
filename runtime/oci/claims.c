/* Who has which image. */
#include "runtime/oci/claims.h"

#include "runtime/base/clock.h"
#include "runtime/sandbox/machine.h"
#include "runtime/template/template.h"

bool image_asker_shares(const struct image_asker *asker)
{
    return json_get_bool(asker->standing, "operator") && asker->shares;
}

bool image_is_open_to(const struct image *image, const char *owner)
{
    const json_t *claim;
    for_each_item(claim, claims_of(image))
        if (is_open_to(claim, owner))
            return true;
    return false;
}

bool image_has_name(const struct image *image)
{
    const json_t *claim;
    for_each_item(claim, claims_of(image))
        if (name_of(claim)[0] != '\0')
            return true;
    return false;
}

bool images_is_named(const struct runtime *runtime, const char *digest)
{
    const struct image *image = image_find(runtime->images, digest);
    return image && image_has_name(image);
}

bool image_can_be_pulled_again(const struct image *image)
{
    const json_t *claim;
    for_each_item(claim, claims_of(image))
        if (name_of(claim)[0] != '\0' && !json_has(claim, "origin") && !json_has(claim, "cluster"))
            return false;
    return true;
}

/* Another's use is none of the owner's business, unless the owner shares the image with all. */
static bool is_used_for(struct runtime *runtime, const struct image *image, const char *owner)
{
    const json_t *claim;
    for_each_item(claim, claims_of(image))
        if (is_own(claim, owner) && json_get_bool(claim, "shared"))
            return image_is_in_use(runtime, image);
    return image->holders > 0 || machine_uses_image(runtime, image->digest.text, owner);
}

bool image_is_needed_by(struct runtime *runtime, const struct image *image, const char *owner)
{
    return is_used_for(runtime, image, owner) ||
           machine_uses_image(runtime, image->digest.text, TEMPLATE_OWNER);
}

bool image_burdens(struct runtime *runtime, const struct image *image, const char *owner)
{
    const json_t *claim;
    for_each_item(claim, claims_of(image))
        if (is_own(claim, owner) &&
            (name_of(claim)[0] != '\0' || is_used_for(runtime, image, owner)))
            return true;
    return false;
}

size_t images_count_other_names(const struct images *images, const char *owner, const char *name)
{
    size_t count = 0;
    list_for_each(struct image, image, &images->all, link) {
        const json_t *claim;
        for_each_item(claim, claims_of(image))
            count += is_own(claim, owner) && name_of(claim)[0] != '\0' &&
                     strcmp(name_of(claim), name) != 0;
    }
    return count;
}

/*
 * A new array of the claims, in which the owner has lost that name, or with NULL all. One without
 * a name stays in their place, for the sandboxes that use it.
 */
static json_t *claims_without(const json_t *claims, const char *owner, const char *name)
{
    OWNED_JSON *rest = json_array();
    OWNED_JSON *nameless = NULL;
    size_t i;
    json_t *claim;
    json_array_foreach(claims, i, claim) {
        bool is_lost = is_own(claim, owner) &&
                       (!name || name_of(claim)[0] == '\0' || strcmp(name_of(claim), name) == 0);
        if (!is_lost && json_array_append(rest, claim) < 0)
            return NULL;
        if (is_lost && !nameless &&
            json_array_append(rest,
                              nameless = json_pack("{s:s, s:s, s:O*}", "owner", owner, "name", "",
                                                   "origin", json_object_get(claim, "origin"))) < 0)
            return NULL;
    }
    return TAKE(rest);
}

bool image_has_own_name(const struct image *image, const char *owner, const char *name)
{
    const json_t *claim;
    for_each_item(claim, claims_of(image))
        if (is_own(claim, owner) &&
            (name ? strcmp(name_of(claim), name) == 0 : name_of(claim)[0] != '\0'))
            return true;
    return false;
}

int image_take_name(struct runtime *runtime, struct image *image, const char *owner,
                    const char *name, struct err *err)
{
    OWNED_JSON *record = json_copy(image->record);
    if (json_object_set_new(record, "claims", claims_without(claims_of(image), owner, name)) < 0)
        return err_no_memory(err);
    return image_save(runtime, TAKE(record), err);
}

int image_save_named(struct runtime *runtime, json_t *record, const struct image_asker *asker,
                     const char *name, const char *origin, struct err *err)
{
    OWNED_JSON *owned = record;
    OWNED_JSON *claims = claims_without(json_object_get(record, "claims"), asker->owner, name);
    // clang-format off
    json_t *claim = json_pack("{s:s, s:s, s:b, s:I, s:s*, s:o*}",
        "owner", asker->owner,
        "name", name,
        "shared", image_asker_shares(asker),
        "named_ms", (json_int_t)clock_wall_ms(),
        "origin", origin[0] != '\0' ? origin : NULL,
        "cluster", asker->names_for_cluster ? json_true() : NULL);
    // clang-format on
    if (json_array_append_new(claims, claim) < 0 || json_object_set(record, "claims", claims) < 0)
        return err_no_memory(err);
    if (image_save(runtime, TAKE(owned), err) < 0)
        return -1;

    list_for_each(struct image, other, &runtime->images->all, link)
        if (other->record != record && image_has_own_name(other, asker->owner, name) &&
            image_take_name(runtime, other, asker->owner, name, err) < 0)
            return -1;
    return 0;
}
