/* Taking names away, on request: one, or all that nothing uses. */
#include "runtime/cluster/catalog.h"
#include "runtime/oci/claims.h"

static bool has_name_for(const struct image *image, const char *owner)
{
    const json_t *claim;
    for_each_item(claim, claims_of(image))
        if (is_open_to(claim, owner) && name_of(claim)[0] != '\0')
            return true;
    return false;
}

int images_refuse_deletion(const char *name, struct err *err)
{
    return err_set(err, ERR_DENIED,
                   "The image \"%.300s\" is not yours, so only whoever added it can delete it.",
                   name);
}

static int delete_locked(struct runtime *runtime, const char *owner, const char *text,
                         struct err *err)
{
    struct oci_name name;
    struct image *image = images_look_up(runtime->images, owner, text, &name);
    if (!image && images_check_digits(runtime->images, owner, text, err) < 0)
        return -1;
    if (!image || !has_name_for(image, owner)) {
        OWNED_BUF hint = {0};
        images_suggest(&hint, runtime, owner, text);
        return err_set(err, ERR_NOT_FOUND, "No image named \"%.300s\".%s", text,
                       hint.length > 0 ? buf_string(&hint) : " See: paddock image list");
    }

    const char *wanted = name.text[0] != '\0' ? name.text : NULL;
    if (!image_has_own_name(image, owner, wanted))
        return images_refuse_deletion(text, err);
    list_for_each(struct image, other, &runtime->images->all, link)
        if ((wanted ? image_has_own_name(other, owner, wanted) : other == image) &&
            image_take_name(runtime, other, owner, wanted, err) < 0)
            return -1;
    return 0;
}

int images_delete(struct runtime *runtime, const char *owner, const char *name, struct err *err)
{
    bool was_shared;
    if (catalog_withdraw_image(runtime, owner, name, &was_shared, err) < 0)
        return -1;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    int result = delete_locked(runtime, owner, name, err);
    fiber_unlock(&runtime->images->records_lock);
    return result < 0 && !was_shared ? -1 : images_sweep(runtime, err);
}

/* Returns whether the image stays. Each name is its own choice, since one may have been pulled. */
static int prune_image(struct runtime *runtime, struct image *image,
                       const struct prune_order *order, json_t *report, struct err *err)
{
    bool is_needed = image_is_needed_by(runtime, image, order->owner);
    bool stays = image_is_in_use(runtime, image);
    OWNED_JSON *claims = json_incref(claims_of(image));
    const json_t *claim;
    for_each_item(claim, claims) {
        if (name_of(claim)[0] == '\0')
            continue;
        /* No runner knows whether another uses it. */
        bool is_unused = !is_needed && !json_has(claim, "cluster") && is_own(claim, order->owner);
        bool goes = is_unused && (order->takes_all || json_has(claim, "origin"));
        stays |= !goes;
        if (is_unused &&
            json_array_append_new(json_object_get(report, goes ? "deleted" : "kept"),
                                  json_string(image_name_shorten(name_of(claim)).text)) < 0)
            return err_no_memory(err);
        if (goes && !order->is_dry &&
            image_take_name(runtime, image, order->owner, name_of(claim), err) < 0)
            return -1;
    }
    return stays;
}

static int prune_locked(struct runtime *runtime, const struct prune_order *order, json_t *report,
                        struct err *err)
{
    OWNED_JSON *before = json_object();
    OWNED_JSON *after = json_object();
    list_for_each(struct image, image, &runtime->images->all, link) {
        int stays = prune_image(runtime, image, order, report, err);
        if (stays < 0)
            return -1;
        const json_t *layers = json_object_get(image->record, "layers");
        if (layers_note_sizes(before, layers) < 0 ||
            (stays && layers_note_sizes(after, layers) < 0))
            return err_no_memory(err);
    }
    json_int_t freed_bytes = (json_int_t)(layers_sum_sizes(before) - layers_sum_sizes(after));
    if (json_object_set_new(report, "freed_bytes", json_integer(freed_bytes)) < 0)
        return err_no_memory(err);
    return 0;
}

int images_prune(struct runtime *runtime, const struct prune_order *order, json_t **out_report,
                 struct err *err)
{
    OWNED_JSON *report = json_pack("{s:[], s:[]}", "deleted", "kept");
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    int result = report ? prune_locked(runtime, order, report, err) : err_no_memory(err);
    fiber_unlock(&runtime->images->records_lock);
    if (result < 0 || (!order->is_dry && images_sweep(runtime, err) < 0))
        return -1;
    *out_report = TAKE(report);
    return 0;
}
