/* Recording an image whose layers are all here: see state.h. */
#include "runtime/base/clock.h"
#include "runtime/base/path.h"
#include "runtime/layers/protocol.h"
#include "runtime/oci/fill.h"

static json_t *new_record(const struct fill *fill)
{
    const struct oci_manifest *manifest = fill->manifest;
    OWNED_JSON *layers = json_array();
    for (size_t i = 0; i < manifest->layer_count; i++)
        if (json_array_append_new(layers, json_pack("{s:s, s:s, s:I}", "digest",
                                                    manifest->layers[i].digest.text, "diff_id",
                                                    manifest->layers[i].diff_id.text, "bytes",
                                                    (json_int_t)fill->slots[i].bytes)) < 0)
            return NULL;

    OWNED_BUF workdir = {0};
    const char *given = json_get_string(manifest->config, "workdir") ?: "";
    path_clean(&workdir, "", given);
    if (given[0] != '\0' && workdir.length == 0)
        buf_append_byte(&workdir, '/');
    // clang-format off
    return workdir.failed ? NULL : json_pack("{s:s, s:{s:O, s:s, s:O}, s:O, s:O*, s:{}, s:I, s:s}",
        "digest", manifest->digest.text,
        "config",
            "env", json_object_get(manifest->config, "env"),
            "workdir", buf_string(&workdir),
            "user", json_object_get(manifest->config, "user"),
        "layers", layers,
        "original", fill->asker->original_layers,
        "fetched",
        "used_ms", (json_int_t)clock_wall_ms(),
        "unflushed", fill->runtime->facts.boot_id);
    // clang-format on
}

static int note_fetched(const struct fill *fill, json_t *record)
{
    json_t *all = json_object_get(record, "fetched");
    const char *origin = fill->origin.text;
    for (size_t i = 0; origin[0] != '\0' && i < fill->manifest->layer_count; i++)
        if (fill->slots[i].was_fetched &&
            ((!json_has(all, origin) && json_object_set_new(all, origin, json_object()) < 0) ||
             json_object_set_new(json_object_get(all, origin),
                                 fill->manifest->layers[i].digest.text, json_true()) < 0))
            return -1;
    return 0;
}

int fill_record(struct fill *fill, const char *name, bool is_flushed, struct err *err)
{
    struct runtime *runtime = fill->runtime;
    const struct image *known = image_find(runtime->images, fill->manifest->digest.text);
    OWNED_JSON *fresh = new_record(fill);
    OWNED_JSON *record = known ? json_deep_copy(known->record) : json_incref(fresh);
    if (!fresh || !record || note_fetched(fill, record) < 0)
        return err_no_memory(err);
    if (!image_has_same_content(record, fresh))
        return err_set(err, ERR_CONFLICT, "Another image has the digest %s.", known->digest.text);
    if (is_flushed && !known)
        json_object_del(record, "unflushed");
    runtime->images->is_untidy |= known != NULL;
    if (fill_check_quota(fill, name, err) < 0)
        return -1;
    return image_save_named(runtime, TAKE(record), fill->asker, name, fill->origin.text, err);
}
