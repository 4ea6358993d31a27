#include "runtime/oci/default.h"

#include "runtime/base/clock.h"
#include "runtime/base/retry.h"
#include "runtime/oci/claims.h"
#include "runtime/pool/pool.h"

#define RETRY_FIRST_MS 1000
#define RETRY_LAST_MS 60000

const char *default_image_name(const struct runtime *runtime)
{
    return json_get_string(runtime->config.document, "default_image") ?: "host";
}

bool default_image_is_host(const struct runtime *runtime)
{
    return strcmp(default_image_name(runtime), "host") == 0;
}

bool default_image_is_named(const struct runtime *runtime, const char *name)
{
    return !default_image_is_host(runtime) &&
           strcmp(image_name_canonical(name).text,
                  image_name_canonical(default_image_name(runtime)).text) == 0;
}

/* The latest of the names that are everyone's, so the operator can also load it or pull it anew. */
json_t *default_image_find(struct runtime *runtime)
{
    return default_image_is_host(runtime)
               ? NULL
               : images_find(runtime, IMAGES_NOBODY, default_image_name(runtime));
}

/* Nobody else could delete the name of an earlier default. */
static int forget_others(struct runtime *runtime, const char *name, struct err *err)
{
    int result = 0;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    list_for_each(struct image, image, &runtime->images->all, link) {
        OWNED_JSON *claims = json_incref(claims_of(image));
        const json_t *claim;
        for_each_item(claim, claims)
            if (result == 0 && is_own(claim, IMAGES_DEFAULT_OWNER) && name_of(claim)[0] != '\0' &&
                strcmp(name_of(claim), name) != 0)
                result = image_take_name(runtime, image, IMAGES_DEFAULT_OWNER, name_of(claim), err);
    }
    fiber_unlock(&runtime->images->records_lock);
    return result;
}

/* One that was loaded or built is in no registry. */
static int settle(struct runtime *runtime, const char *name, struct err *err)
{
    OWNED_JSON *known = default_image_find(runtime);
    OWNED_JSON *pulled = NULL;
    const struct image_asker nobody = {.owner = IMAGES_NOBODY};
    if (forget_others(runtime, name, err) < 0)
        return -1;
    if (default_image_is_host(runtime) || (known && !json_has(known, "origin")))
        return 0;
    return images_pull(runtime, &nobody, name, &pulled, err);
}

static void settle_main(void *context)
{
    struct runtime *runtime = context;
    struct images *images = runtime->images;
    struct retry retry = {"get the default image", RETRY_FIRST_MS, RETRY_LAST_MS, 0};
    while (!runtime->closing) {
        struct err err;
        const struct oci_name name = image_name_canonical(default_image_name(runtime));
        images->default_image.name = name;
        if (!retry_is_needed(&retry, settle(runtime, name.text, &err), &err))
            break;
        fiber_wait(&images->default_image.changed, clock_monotonic_ms() + retry.wait_ms);
    }
    images->default_image.has_settled = true;
    pool_review(runtime);
    images->default_image.is_settling = false;
}

void default_image_review(struct runtime *runtime)
{
    struct default_image *state = &runtime->images->default_image;
    OWNED_JSON *pin = default_image_find(runtime);
    bool has_changed =
        strcmp(state->name.text, image_name_canonical(default_image_name(runtime)).text) != 0;
    struct err ignored;
    if (state->is_settling && has_changed)
        fiber_wake_all(&state->changed);
    if (!state->is_settling &&
        (!state->has_settled || has_changed || (!pin && !default_image_is_host(runtime))))
        state->is_settling = fiber_start(settle_main, runtime, NULL, &ignored) == 0;
}
