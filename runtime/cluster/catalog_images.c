/*
 * The names of images. A runner that has used one keeps it as a claim marked "cluster", so that it
 * still works after a restart while the shared place is down.
 */
#include "runtime/cluster/catalog_state.h"
#include "runtime/oci/claims.h"
#include "runtime/template/template.h"

#define KIND "image"

static bool is_later(const json_t *a, const json_t *b)
{
    int64_t first = json_get_integer(a, "number");
    int64_t second = json_get_integer(b, "number");
    return first != second ? first > second : strcmp(note_text(a, "id"), note_text(b, "id")) > 0;
}

json_t *images_index(json_t *live_notes)
{
    OWNED_JSON *index = json_object();
    const char *key;
    json_t *note;
    json_object_foreach(live_notes, key, note) {
        const json_t *rival = json_object_get(index, note_text(note, "name"));
        if (json_member_is(note, "kind", KIND) && (!rival || is_later(note, rival)) &&
            json_object_set(index, note_text(note, "name"), note) < 0)
            return NULL;
    }
    return TAKE(index);
}

static json_t *images_of(struct runtime *runtime, const char *owner)
{
    const struct view *view = view_find(runtime, owner);
    return view ? view->images : NULL;
}

/* The owner's own comes before the operator's, also if it was pulled for a sandbox here. */
static json_t *find_named(struct runtime *runtime, const char *owner, const char *name)
{
    json_t *own = json_object_get(images_of(runtime, owner), name);
    json_t *common = own ? NULL : json_object_get(images_of(runtime, TEMPLATE_OWNER), name);
    if (!common || json_member_is(common, "owner", owner))
        return own ?: common;
    list_for_each(struct image, image, &runtime->images->all, link)
        if (image_has_own_name(image, owner, name))
            return NULL;
    return common;
}

/* Those whose digests begin with `digits`, or with NULL all. */
static json_t *list_by_digits(struct runtime *runtime, const char *owner, const char *digits)
{
    OWNED_JSON *list = json_array();
    json_t *folders[] = {images_of(runtime, TEMPLATE_OWNER),
                         owner[0] != '\0' ? images_of(runtime, owner) : NULL};
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++) {
        const char *name;
        json_t *note;
        json_object_foreach(folders[i], name, note) {
            if ((!digits || image_digest_begins(note_text(note_image(note), "digest"), digits)) &&
                find_named(runtime, owner, name) == note && json_array_append(list, note) < 0)
                return NULL;
        }
    }
    return TAKE(list);
}

json_t *catalog_list_images(struct runtime *runtime, const char *owner)
{
    return list_by_digits(runtime, owner, NULL);
}

const json_t *catalog_find_image(struct runtime *runtime, const char *owner, const char *name)
{
    if (!catalog_is_shared(runtime))
        return NULL;
    const json_t *found = find_named(runtime, owner, image_name_canonical(name).text);
    const char *digits = found ? NULL : image_digits_of(name);
    OWNED_JSON *all = digits ? list_by_digits(runtime, owner, digits) : NULL;
    const json_t *note;
    for_each_item(note, all) {
        const char *digest = note_text(note_image(note), "digest");
        if (found && !json_member_is(note_image(found), "digest", digest))
            return NULL;
        found = note;
    }
    return found;
}

static int give_name(struct runtime *runtime, struct image *image, const struct image_asker *asker,
                     const char *name, const char *origin, struct err *err)
{
    struct image_asker marked = *asker;
    marked.names_for_cluster = true;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    json_t *record = json_copy(image->record);
    int result =
        record ? image_save_named(runtime, record, &marked, name, origin, err) : err_no_memory(err);
    fiber_unlock(&runtime->images->records_lock);
    return result;
}

int catalog_pull_image(struct runtime *runtime, const json_t *note, const struct progress *progress,
                       json_t **out_pin, struct err *err)
{
    OWNED_JSON *held = json_incref((json_t *)note);
    const char *name = note_text(held, "name");
    const struct image_asker maker = {note_text(held, "owner"),
                                      .standing = json_object_get(held, "standing"),
                                      .shares = json_get_bool(held, "shared")};
    OWNED_IMAGE *image = NULL;
    if (layer_obtain(view_of(runtime, maker.shares ? TEMPLATE_OWNER : maker.owner), held,
                     &(struct catalog_wait){FIBER_FOREVER, progress}, &image, err) < 0 ||
        give_name(runtime, image, &maker, name, note_text(note_image(held), "origin"), err) < 0)
        return err_wrap(err, "Can't get the image %s", image_name_shorten(name).text);
    *out_pin = image_pin(image, maker.owner, name);
    return *out_pin ? 0 : err_no_memory(err);
}

/* Those of the owner in that view which have the name, or else the digest, but for `spared`. */
static int withdraw_all(struct view *view, const char *owner, const char *name, const char *digest,
                        const json_t *spared, struct err *err)
{
    if (!view)
        return err_no_memory(err);
    OWNED_JSON *notes = json_incref(view->live);
    const char *key;
    const json_t *note;
    json_object_foreach(notes, key, note) {
        bool matches = name ? json_member_is(note, "name", name)
                            : json_member_is(note_image(note), "digest", digest);
        if (matches && note != spared && json_member_is(note, "kind", KIND) &&
            json_member_is(note, "owner", owner) && change_withdraw(view, note, err) < 0)
            return -1;
    }
    return 0;
}

/* The operator has one name for both what is its own and what is everyone's. */
static int publish(struct runtime *runtime, const struct image_asker *asker, const char *name,
                   const json_t *pin, struct err *err)
{
    bool is_common = image_asker_shares(asker);
    struct view *view = view_of(runtime, is_common ? TEMPLATE_OWNER : asker->owner);
    struct view *other = view_of(runtime, is_common ? asker->owner : TEMPLATE_OWNER);
    const struct offering offering = {
        {view, .progress = asker->progress},
        .kind = KIND,
        .name = name,
        .owner = asker->owner,
        .standing = asker->standing,
        .pin = pin,
        .needs_layer = asker->credentials != NULL,
    };
    if (change_publish(&offering, err) < 0 ||
        withdraw_all(view, asker->owner, name, NULL, json_object_get(view->images, name), err) < 0)
        return -1;
    return view_read(other, err) ?: withdraw_all(other, asker->owner, name, NULL, NULL, err);
}

int catalog_share_image(struct runtime *runtime, const struct image_asker *asker,
                        const char *canonical_name, const json_t *pin, struct err *err)
{
    OWNED_IMAGE *image =
        catalog_is_shared(runtime) ? image_find(runtime->images, note_text(pin, "digest")) : NULL;
    if (!image)
        return 0;
    image->holders++;
    if (publish(runtime, asker, canonical_name, pin, err) == 0)
        return give_name(runtime, image, asker, canonical_name, note_text(pin, "origin"), err);

    struct err ignored;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    image_take_name(runtime, image, asker->owner, canonical_name, &ignored);
    fiber_unlock(&runtime->images->records_lock);
    return -1;
}

int catalog_withdraw_image(struct runtime *runtime, const char *owner, const char *name,
                           bool *out_was_there, struct err *err)
{
    *out_was_there = false;
    if (catalog_look_at_all(runtime, owner, err) < 0)
        return -1;
    OWNED_JSON *note = json_incref((json_t *)catalog_find_image(runtime, owner, name));
    if (!note)
        return 0;
    if (!json_member_is(note, "owner", owner))
        return images_refuse_deletion(name, err);

    *out_was_there = true;
    const struct oci_name canonical = image_name_canonical(name);
    const char *wanted = json_member_is(note, "name", canonical.text) ? canonical.text : NULL;
    const char *digest = note_text(note_image(note), "digest");
    return withdraw_all(view_of(runtime, owner), owner, wanted, digest, NULL, err)
               ?: withdraw_all(view_of(runtime, TEMPLATE_OWNER), owner, wanted, digest, NULL, err);
}

static bool is_outdated(const struct view *view, const struct image *image, const json_t *claim)
{
    bool is_its =
        json_get_bool(claim, "shared") ? view->owner[0] == '\0' : is_own(claim, view->owner);
    if (!is_its || !json_get_bool(claim, "cluster"))
        return false;
    const json_t *note = json_object_get(view->images, name_of(claim));
    return !json_member_is(note_image(note), "digest", image->digest.text) ||
           !is_own(claim, note_text(note, "owner"));
}

/* One that is held may be on its way to the shared place. */
static json_t *find_outdated(const struct view *view, struct image **out_image)
{
    list_for_each(struct image, image, &view->runtime->images->all, link) {
        json_t *claim;
        for_each_item(claim, claims_of(image)) {
            if (image->holders == 0 && is_outdated(view, image, claim)) {
                *out_image = image;
                return claim;
            }
        }
    }
    return NULL;
}

int images_follow(struct view *view, struct err *err)
{
    struct runtime *runtime = view->runtime;
    struct image *image;
    int result = 0;
    if (!find_outdated(view, &image))
        return 0;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    for (const json_t *claim; result == 0 && (claim = find_outdated(view, &image));)
        result = image_take_name(runtime, image, note_text(claim, "owner"), name_of(claim), err);
    fiber_unlock(&runtime->images->records_lock);
    return result;
}
