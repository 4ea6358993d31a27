/*
 * Templates: prepared machines, which the operator adds and every owner may use. Each version is an
 * entry of the catalog, with the members of a snapshot. Whatever takes a `struct err` runs on a
 * fiber.
 */
#pragma once

#include "runtime/catalog/catalog.h"
#include "runtime/oci/images.h"

/* No owner has this name. */
#define TEMPLATE_OWNER ""

/* definition.c: what schemas/template.json describes. */

/* `has_image` says that a Dockerfile's image comes with it. */
int template_check(json_t **definition, bool has_image, struct err *err);
/* For a new entry: keeps the definition, with what the build has settled and measured. */
int template_define(struct catalog_entry *template, const json_t *definition,
                    const struct limits *limits, uint64_t memory_bytes);
struct limits template_limits(const struct catalog_entry *template);
/* What one took once its services were ready. */
uint64_t template_memory_bytes(const struct catalog_entry *template);
void template_pool_bounds(const json_t *definition, uint32_t *out_min, uint32_t *out_max);

/* templates.c */

/* `name` is NAME for its latest version, or NAME:VERSION. The error lists those that exist. It
 * doesn't wait, so in a cluster the caller looks first, and its files may be absent. */
int template_find(struct runtime *runtime, const char *name, struct catalog_entry **out_template,
                  struct err *err);
bool template_is_latest(const struct catalog_entry *template);
/* A new array, with the latest version of each. */
json_t *templates_describe(struct runtime *runtime);
/* One version, or all of a name. Its sandboxes live on. Gives a new array of their labels. */
int template_remove(struct runtime *runtime, const char *name, json_t **out_removed,
                    struct err *err);

/* build.c */

struct template_order {
    const struct image_asker *asker;
    const json_t *definition; /* checked */
    json_t *image;            /* optional: a pin, in place of the definition's */
    /* Gets the build's log, which is untrusted. It may wait, and its failure ends the build. */
    int (*print)(void *context, struct span text, struct err *err);
    void *context;
};

/* Makes the next version. After a failure all is as it was. It ends if the fiber is cancelled. */
int template_build(struct runtime *runtime, const struct template_order *order,
                   struct catalog_entry **out_template, struct err *err);

/* health.c: waits for a started sandbox's services, and runs the definition's check, if any. */
int template_await_health(struct sandbox *sandbox, const json_t *definition, struct err *err);
