/* Flushing new images, removing what nothing needs, and evicting when the disk runs short. */
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/oci/default.h"
#include "runtime/oci/files.h"
#include "runtime/oci/state.h"
#include "runtime/sandbox/sandbox.h"

/*
 * As the disk's free space falls, what can be pulled again goes, and then pulls stop. Both come
 * before sandboxes can't write: see runtime/sandbox/upkeep.c. The only copy of an image never goes.
 */
#define SHORT_BYTES (1024 * MIB)
#define NO_PULLS_BYTES (640 * MIB)

/* The sandbox for which an image was pulled starts first. */
#define FLUSH_DELAY_MS 500
#define SWEEP_INTERVAL_MS 300000
#define USE_SAVED_WITHIN_MS 600000

static int ask(struct runtime *runtime, struct launcher_request request, struct err *err)
{
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}

static bool is_needed(struct runtime *runtime, const char *name)
{
    list_for_each(struct image, image, &runtime->images->all, link) {
        if (strcmp(image->stack.text, name) == 0 || strcmp(image->next_stack.text, name) == 0)
            return true;
        size_t i;
        json_t *layer;
        json_array_foreach(json_object_get(image->record, "layers"), i, layer) {
            if (strcmp(files_layer_name(json_get_string(layer, "digest")), name) == 0)
                return true;
        }
    }
    /* An earlier stack. */
    list_for_each(struct sandbox, sandbox, &runtime->living, living_link)
        if (sandbox_is_running(sandbox) && strcmp(sandbox->image.text, name) == 0)
            return true;
    return fills_need(runtime->images, name);
}

/* A draft's name is never used again. A layer's may be, so that is removed under the lock. */
static int remove_unless_needed(struct runtime *runtime, const char *name, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_OCI_REMOVE_DRAFT, .image_count = 1};
    if (is_needed(runtime, name))
        return 0;
    if (image_id_parse(name, &request.images[0]) == 0)
        return ask(runtime, request, err);

    request = (struct launcher_request){.op = LAUNCHER_OCI_REMOVE_LAYER, .layers.count = 1};
    if (layer_id_parse(name, &request.layers.items[0]) < 0)
        return 0;
    fiber_lock(&runtime->images->disk_lock, FIBER_FOREVER);
    int result = is_needed(runtime, name) ? 0 : ask(runtime, request, err);
    fiber_unlock(&runtime->images->disk_lock);
    return result;
}

static int sweep_files(struct runtime *runtime, struct err *err)
{
    struct images *images = runtime->images;
    OWNED_BUF names = {0};
    fiber_lock(&images->sweep_lock, FIBER_FOREVER);
    images->is_untidy = false;
    images->swept_ms = clock_monotonic_ms();
    int result = launcher_fetch(runtime->launcher,
                                &(struct launcher_request){.op = LAUNCHER_OCI_LIST}, &names, err);
    for (size_t at = 0; at < names.length; at += strlen(buf_string(&names) + at) + 1)
        result |= remove_unless_needed(runtime, buf_string(&names) + at, err);
    images->is_untidy |= result < 0;
    fiber_unlock(&images->sweep_lock);
    return result;
}

static int remove_nameless(struct runtime *runtime, struct err *err)
{
    int result = 0;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    list_for_each(struct image, image, &runtime->images->all, link)
        if (result == 0 && !image_has_name(image) && !image_is_in_use(runtime, image))
            result = image_remove(runtime, image, err);
    fiber_unlock(&runtime->images->records_lock);
    return result;
}

int images_sweep(struct runtime *runtime, struct err *err)
{
    if (runtime->facts.blocker[0] != '\0')
        return 0;
    return remove_nameless(runtime, err) < 0 ? -1 : sweep_files(runtime, err);
}

/* Returns how many it evicted: at most one. */
static int evict_one(struct runtime *runtime, struct err *err)
{
    struct image *chosen = NULL;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    OWNED_JSON *spared = default_image_find(runtime);
    list_for_each(struct image, image, &runtime->images->all, link)
        if (image_can_be_pulled_again(image) && (!chosen || image->used_ms < chosen->used_ms) &&
            strcmp(image->digest.text, json_get_string(spared, "digest") ?: "") != 0 &&
            !image_is_in_use(runtime, image))
            chosen = image;
    int result = chosen != NULL;
    if (chosen) {
        log_line("the disk is short of space: evicting the image %s", chosen->digest.text);
        result = image_remove(runtime, chosen, err) < 0 ? -1 : 1;
    }
    fiber_unlock(&runtime->images->records_lock);
    return result;
}

static int evict_locked(struct runtime *runtime, uint64_t *out_free_bytes, struct err *err)
{
    for (;;) {
        struct launcher_reply reply;
        if (launcher_call(runtime->launcher, &(struct launcher_request){.op = LAUNCHER_SPACE},
                          &reply, NULL, err) < 0)
            return -1;
        *out_free_bytes = reply.space.host_free_bytes;
        if (*out_free_bytes >= SHORT_BYTES)
            return 0;
        if (!runtime->images->is_untidy) {
            int count = evict_one(runtime, err);
            if (count <= 0)
                return count;
        }
        /* Some filesystems count the space as free only once that is on the disk. */
        if (sweep_files(runtime, err) < 0 || images_flush_layers(runtime, err) < 0)
            return -1;
    }
}

/* One at a time, or each would take the other's image for still being there. */
static int evict(struct runtime *runtime, uint64_t *out_free_bytes, struct err *err)
{
    fiber_lock(&runtime->images->eviction_lock, FIBER_FOREVER);
    int result = evict_locked(runtime, out_free_bytes, err);
    fiber_unlock(&runtime->images->eviction_lock);
    return result;
}

int images_make_room(struct runtime *runtime, struct err *err)
{
    uint64_t free_bytes;
    if (evict(runtime, &free_bytes, err) < 0)
        return -1;
    if (free_bytes < NO_PULLS_BYTES)
        return err_set(err, ERR_LIMIT,
                       "The host's disk is too full for this image. Delete sandboxes or images, or "
                       "have the operator free some space.");
    return 0;
}

int images_flush_layers(struct runtime *runtime, struct err *err)
{
    return ask(runtime, (struct launcher_request){.op = LAUNCHER_OCI_FLUSH}, err);
}

static int save_flushed(struct runtime *runtime, struct err *err)
{
    list_for_each(struct image, image, &runtime->images->all, link) {
        if (!image->is_being_flushed)
            continue;
        json_t *record = json_copy(image->record);
        json_object_del(record, "unflushed");
        if (image_save(runtime, record, err) < 0)
            return -1;
        image->is_being_flushed = false;
    }
    return 0;
}

/* One at a time: a flush vouches only for the images that were there when it began. */
static int flush_new(struct runtime *runtime, struct err *err)
{
    struct images *images = runtime->images;
    bool has_any = false;
    fiber_lock(&images->flush_lock, FIBER_FOREVER);
    list_for_each(struct image, image, &images->all, link)
        has_any |= image->is_being_flushed = json_has(image->record, "unflushed");
    int result = has_any ? images_flush_layers(runtime, err) : 0;
    if (has_any && result == 0) {
        fiber_lock(&images->records_lock, FIBER_FOREVER);
        result = save_flushed(runtime, err);
        fiber_unlock(&images->records_lock);
    }
    fiber_unlock(&images->flush_lock);
    return result;
}

static void flush_main(void *context)
{
    struct runtime *runtime = context;
    struct err err;
    fiber_sleep(FLUSH_DELAY_MS);
    if (flush_new(runtime, &err) < 0)
        log_line("flush the new images: %s", err.message);
    runtime_chore_end(runtime);
}

/* Should it fail, images_tend() does it. */
void images_flush_soon(struct runtime *runtime)
{
    struct err ignored;
    if (fiber_start(flush_main, runtime, NULL, &ignored) == 0)
        runtime_chore_begin(runtime);
}

static int save_uses(struct runtime *runtime, struct err *err)
{
    int result = 0;
    fiber_lock(&runtime->images->records_lock, FIBER_FOREVER);
    list_for_each(struct image, image, &runtime->images->all, link) {
        if (image_is_in_use(runtime, image))
            image->used_ms = clock_wall_ms();
        if (result == 0 &&
            image->used_ms - json_get_integer(image->record, "used_ms") > USE_SAVED_WITHIN_MS)
            result = image_save(runtime, json_copy(image->record), err);
    }
    fiber_unlock(&runtime->images->records_lock);
    return result;
}

int images_start(struct runtime *runtime, struct err *err UNUSED)
{
    runtime->images->is_untidy = true;
    runtime->images->swept_ms = clock_monotonic_ms();
    list_for_each(struct image, image, &runtime->images->all, link) {
        if (json_has(image->record, "unflushed")) {
            images_flush_soon(runtime);
            break;
        }
    }
    return 0;
}

int images_tend(struct runtime *runtime, struct err *err)
{
    struct images *images = runtime->images;
    uint64_t free_bytes;
    if (list_is_empty(&images->all) && !images->is_untidy)
        return 0;
    if (remove_nameless(runtime, err) < 0 || evict(runtime, &free_bytes, err) < 0)
        return -1;
    bool is_due = clock_monotonic_ms() - images->swept_ms > SWEEP_INTERVAL_MS;
    if (is_due && (flush_new(runtime, err) < 0 || save_uses(runtime, err) < 0))
        return -1;
    return is_due || images->is_untidy ? sweep_files(runtime, err) : 0;
}
