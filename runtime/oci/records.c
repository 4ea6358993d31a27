/* The records of images: see state.h. */
#include "runtime/base/log.h"
#include "runtime/oci/state.h"
#include "runtime/sandbox/machine.h"

#define RECORD_VERSION 1

struct image *image_find(const struct images *images, const char *digest)
{
    list_for_each(struct image, image, &images->all, link)
        if (!image->is_going && strcmp(image->digest.text, digest) == 0)
            return image;
    return NULL;
}

void image_release(struct image **image)
{
    if (*image)
        TAKE(*image)->holders--;
}

bool image_is_in_use(struct runtime *runtime, const struct image *image)
{
    return image->holders > 0 || machine_uses_image(runtime, image->digest.text, NULL);
}

static struct image *image_new(const json_t *record)
{
    struct image *image = calloc(1, sizeof(*image));
    if (!image)
        return NULL;
    snprintf(image->digest.text, sizeof(image->digest.text), "%s",
             json_get_string(record, "digest") ?: "");
    image->used_ms = json_get_integer(record, "used_ms");
    fiber_lock_init(&image->stack_lock);
    return image;
}

int image_save(struct runtime *runtime, json_t *record, struct err *err)
{
    OWNED_JSON *owned = record;
    if (!record)
        return err_no_memory(err);
    struct image *image = image_find(runtime->images, json_get_string(record, "digest"));
    OWNED struct image *fresh = image ? NULL : image_new(record);
    image = image ?: fresh;
    if (!image || json_object_set_new(record, "version", json_integer(RECORD_VERSION)) < 0 ||
        json_object_set_new(record, "used_ms", json_integer(image->used_ms)) < 0)
        return err_no_memory(err);

    OWNED_BUF text = {0};
    json_append(&text, record);
    if (text.failed)
        return err_no_memory(err);
    if (store_put(runtime->store, STORE_IMAGES, span_of_string(image->digest.text), buf_span(&text),
                  err) < 0)
        return -1;
    json_decref(image->record);
    image->record = TAKE(owned);
    if (fresh)
        list_append(&runtime->images->all, &TAKE(fresh)->link);
    return 0;
}

int image_remove(struct runtime *runtime, struct image *image, struct err *err)
{
    image->is_going = true;
    if (store_delete(runtime->store, STORE_IMAGES, span_of_string(image->digest.text), err) < 0) {
        image->is_going = false;
        return -1;
    }
    list_remove(&image->link);
    json_decref(image->record);
    free(image);
    runtime->images->is_untidy = true;
    return 0;
}

int layers_note_sizes(json_t *sizes, const json_t *layers)
{
    size_t i;
    json_t *layer;
    json_array_foreach(layers, i, layer) {
        if (json_object_set(sizes, json_get_string(layer, "digest"),
                            json_object_get(layer, "bytes")) < 0)
            return -1;
    }
    return 0;
}

uint64_t layers_sum_sizes(json_t *sizes)
{
    uint64_t sum = 0;
    const char *digest;
    json_t *bytes;
    json_object_foreach(sizes, digest, bytes) {
        sum += (uint64_t)json_integer_value(bytes);
    }
    return sum;
}

json_t *image_original_layers(const json_t *record)
{
    return json_object_get(record, "original") ?: json_object_get(record, "layers");
}

uint64_t image_size_bytes(const json_t *record)
{
    OWNED_JSON *sizes = json_object();
    layers_note_sizes(sizes, image_original_layers(record));
    return layers_sum_sizes(sizes);
}

/* A config names an image by its layers' tars, so the blobs of one that is here may differ. */
bool image_has_same_content(const json_t *record, const json_t *other)
{
    const json_t *layers = image_original_layers(record);
    const json_t *others = image_original_layers(other);
    for (size_t i = 0; i < MAX(json_array_size(layers), json_array_size(others)); i++)
        if (!json_equal(json_object_get(json_array_get(layers, i), "diff_id"),
                        json_object_get(json_array_get(others, i), "diff_id")))
            return false;
    return json_equal(json_object_get(record, "config"), json_object_get(other, "config"));
}

static int load_one(struct span key, struct span value, void *context, struct err *err)
{
    struct images *images = context;
    OWNED_JSON *record = json_loadb((const char *)value.data, value.length, JSON_ALLOW_NUL, NULL);
    if (json_get_integer(record, "version") != RECORD_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "The record of the image %.*s is damaged, or a newer Paddock wrote it.",
                       (int)key.length, (const char *)key.data);
    struct image *image = image_new(record);
    if (!image)
        return err_no_memory(err);
    image->record = TAKE(record);
    list_append(&images->all, &image->link);
    return 0;
}

int images_load(struct runtime *runtime, struct err *err)
{
    struct images *images = runtime->images = calloc(1, sizeof(*images));
    if (!images)
        return err_no_memory(err);
    list_init(&images->all);
    list_init(&images->fills);
    list_init(&images->pulls);
    list_init(&images->builds);
    fiber_lock_init(&images->records_lock);
    fiber_lock_init(&images->disk_lock);
    fiber_lock_init(&images->sweep_lock);
    fiber_lock_init(&images->eviction_lock);
    fiber_lock_init(&images->flush_lock);
    fiber_queue_init(&images->fills_changed);
    fiber_queue_init(&images->default_image.changed);
    if (store_each(runtime->store, STORE_IMAGES, load_one, images, err) < 0)
        return -1;

    list_for_each(struct image, image, &images->all, link) {
        const char *boot = json_get_string(image->record, "unflushed");
        if (!boot || strcmp(boot, runtime->facts.boot_id) == 0)
            continue;
        log_line("the host went down while %s was being written: it must be pulled again",
                 image->digest.text);
        if (image_remove(runtime, image, err) < 0)
            return -1;
    }
    return 0;
}
