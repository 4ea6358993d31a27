/* What a runner's offer says of the files that a new sandbox would start from. */
#include "runtime/cluster/catalog_state.h"
#include "runtime/oci/default.h"
#include "runtime/pool/pool.h"
#include "runtime/template/template.h"

enum nearness {
    FAR,
    HERE,
    WARM
};

static enum nearness of_entry(struct runtime *runtime, enum entry_kind kind, const char *owner,
                              const char *name, const json_t *arguments)
{
    const struct catalog_entry *entry = catalog_find_latest(runtime, kind, owner, name);
    if (!entry)
        return FAR;
    if (entry->is_absent)
        return errand_find(runtime, entry->id.text) ? HERE : FAR;
    if (entry->snapshot.memory && !json_is_false(json_object_get(arguments, "memory")))
        return WARM;
    return kind == ENTRY_TEMPLATE && pool_has_ready(runtime, entry, NULL, arguments) ? WARM : HERE;
}

static enum nearness of_image(struct runtime *runtime, const char *owner, const json_t *arguments)
{
    const char *name = json_get_string(arguments, "image");
    bool is_host = strcmp(name ?: default_image_name(runtime), "host") == 0;
    OWNED_JSON *pin = is_host ? NULL
                      : name  ? images_find(runtime, owner, name)
                              : default_image_find(runtime);
    if (!pin && !is_host)
        return FAR;
    return pool_has_ready(runtime, NULL, json_get_string(pin, "digest"), arguments) ? WARM : HERE;
}

unsigned catalog_nearness(struct runtime *runtime, const char *owner,
                          const json_t *create_arguments)
{
    const char *source = json_get_string(create_arguments, "source");
    const char *snapshot = json_get_string(create_arguments, "snapshot");
    const char *template = json_get_string(create_arguments, "template");
    if (source)
        return registry_find(runtime, owner, source) ? HERE : FAR;
    if (snapshot)
        return of_entry(runtime, ENTRY_SNAPSHOT, owner, snapshot, create_arguments);
    if (template)
        return of_entry(runtime, ENTRY_TEMPLATE, TEMPLATE_OWNER, template, create_arguments);
    return of_image(runtime, owner, create_arguments);
}
