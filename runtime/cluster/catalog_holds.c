/* The images of sandboxes that move. One may have lost its name, or never had one here. */
#include "runtime/base/clock.h"
#include "runtime/cluster/catalog_state.h"
#include "runtime/cluster/cluster.h"

#define KIND "hold"
/* A runner that has been restarted may yet hand over a sandbox that it still seems to have. */
#define OWN_KEPT_MS ((int64_t)60 * 60 * 1000)
/* Its sandbox was deleted before any runner had the image, or no runner has ever taken it. */
#define UNCLAIMED_KEPT_MS ((int64_t)30 * 24 * 60 * 60 * 1000)

static json_t *pin_of(const struct sandbox *sandbox)
{
    return catalog_is_shared(sandbox->runtime) ? json_object_get(sandbox->machine, "image") : NULL;
}

int catalog_send_image(struct sandbox *sandbox, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    OWNED_JSON *pin = json_incref(pin_of(sandbox));
    /* One that has never had its image here still has the hold with which it came. */
    if (!pin || !image_find(runtime->images, note_text(pin, "digest")))
        return 0;
    struct view *view = view_of(runtime, sandbox->owner);
    if (!view)
        return err_no_memory(err);
    if (!layer_is_needed(view, pin))
        return 0;
    OWNED_JSON *standing = json_incref(sandbox->standing);
    const struct offering offering = {
        .order.view = view,
        .kind = KIND,
        .name = sandbox->id.text,
        .owner = sandbox->owner,
        .standing = standing,
        .pin = pin,
    };
    return change_publish(&offering, err);
}

int catalog_fetch_image(struct sandbox *sandbox, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    OWNED_JSON *pin = json_incref(pin_of(sandbox));
    struct view *view = pin ? view_of(runtime, sandbox->owner) : NULL;
    if (!pin || image_find(runtime->images, note_text(pin, "digest")))
        return 0;

    OWNED_JSON *note = json_pack("{s:O, s:O}", "image", pin, "standing", sandbox->standing);
    const struct progress progress = progress_into(sandbox->progress);
    OWNED_IMAGE *image = NULL;
    int result = catalog_look_at_all(runtime, sandbox->owner, err)
                     ?: layer_obtain(view, note, &(struct catalog_wait){FIBER_FOREVER, &progress},
                                     &image, err);
    sandbox->progress[0] = '\0';
    return result < 0 ? err_wrap(err, "Can't get the image %s", note_text(pin, "name")) : 0;
}

static bool has_served(struct view *view, const json_t *hold)
{
    struct runtime *runtime = view->runtime;
    int64_t age_ms = clock_wall_ms() - json_get_integer(hold, "created_ms");
    if (cluster_is_draining(runtime))
        return false;
    if (!registry_find(runtime, view->owner, note_text(hold, "name")))
        return age_ms > UNCLAIMED_KEPT_MS;
    if (json_member_is(hold, "runner", runtime->config.cluster.name) && age_ms < OWN_KEPT_MS)
        return false;
    struct err ignored;
    OWNED_IMAGE *image = NULL;
    return layer_obtain(view, hold, &(struct catalog_wait){0}, &image, &ignored) == 0;
}

static const json_t *find_served(struct runtime *runtime, struct view **out_view)
{
    list_for_each(struct view, view, &runtime->catalog->cache->views, link) {
        const char *name;
        const json_t *note;
        json_object_foreach(view->live, name, note) {
            if (json_member_is(note, "kind", KIND) && has_served(view, note)) {
                *out_view = view;
                return note;
            }
        }
    }
    return NULL;
}

int holds_tend(struct runtime *runtime, struct err *err)
{
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (sandbox->state == SANDBOX_ARCHIVED && pin_of(sandbox))
            view_of(runtime, sandbox->owner);

    struct view *view;
    for (const json_t *hold; (hold = find_served(runtime, &view));)
        if (change_withdraw(view, hold, err) < 0)
            return -1;
    return 0;
}
