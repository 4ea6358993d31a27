/*
 * In a cluster, snapshots, templates, and the images that were built, loaded or pulled by name are
 * in the shared place, and a runner's catalog is a cache of that. catalog_state.h says how.
 *
 * On a single machine, those that can fail succeed at once. They run on fibers.
 */
#pragma once

#include "runtime/catalog/catalog.h"
#include "runtime/oci/images.h"

struct image;

static inline bool catalog_is_shared(const struct runtime *runtime)
{
    return runtime->catalog->cache != NULL;
}

/* In a new daemon, once the entries are loaded. */
int catalog_cache_start(struct runtime *runtime, struct err *err);

/*
 * How near this runner is to what sandbox_create would start from: 0 if it has to fetch that, 1 if
 * it has it or is downloading it, and 2 if it has a warm sandbox of it, or its memory. It doesn't
 * wait.
 */
unsigned catalog_nearness(struct runtime *runtime, const char *owner,
                          const json_t *create_arguments);

/* Looking: afterwards this runner knows of all that was made or deleted before the call. */

/* At the owner's, or with TEMPLATE_OWNER at what is everyone's. The second looks at both. */
int catalog_look(struct runtime *runtime, const char *owner, struct err *err);
int catalog_look_at_all(struct runtime *runtime, const char *owner, struct err *err);
/*
 * Before one is used. A template or a registry's image that is known may be seconds out of date.
 * If the shared place fails and there is a copy here, they add a sentence to `warnings`, an array.
 * With NULL for that, they fail.
 */
int catalog_look_for(struct runtime *runtime, enum entry_kind kind, const char *owner,
                     const char *name, json_t *warnings, struct err *err);
int catalog_look_for_image(struct runtime *runtime, const char *owner, const char *name,
                           json_t *warnings, struct err *err);

/* Snapshots and templates */

/* For one that is being made, and has its files: uploads them, and gives it its version. */
int catalog_share(struct catalog_entry *entry, const struct progress *progress, struct err *err);
/* Has a snapshot published in the background. `step` is its sandbox's latest. */
int catalog_begin_upload(struct catalog_entry *snapshot, uint64_t step, struct err *err);
bool catalog_is_uploading(const struct catalog_entry *snapshot);
/* A reference, or NULL: one of that sandbox as it still is, for which a call has just run out of
 * time. */
struct catalog_entry *catalog_find_upload(const struct sandbox *sandbox, const char *name,
                                          bool with_memory);
/* Until an entry is published and its files are here. Those who need the same share the work. */
int catalog_await(struct catalog_entry *entry, const struct catalog_wait *wait, struct err *err);
/* Deletes it from the shared place. */
int catalog_withdraw(struct catalog_entry *entry, struct err *err);

/* Images. A note is {owner, name, shared, image: {digest, config, layers, origin?}}. */

/* Borrowed, or NULL: what the name or digest means to that owner. This and the next don't wait. */
const json_t *catalog_find_image(struct runtime *runtime, const char *owner, const char *name);
/* A new array of the notes whose names hold for the owner. */
json_t *catalog_list_images(struct runtime *runtime, const char *owner);
/* Gets the image of such a note, and gives it that name here. */
int catalog_pull_image(struct runtime *runtime, const json_t *note, const struct progress *progress,
                       json_t **out_pin, struct err *err);
/* Gets and holds an image that the owner has anything of in the cluster. Otherwise leaves NULL. */
int catalog_obtain_image(struct runtime *runtime, const char *owner, const char *digest,
                         struct image **out_image, struct err *err);
/* Makes a name that the asker has just given here the cluster's. A failure takes it away. */
int catalog_share_image(struct runtime *runtime, const struct image_asker *asker,
                        const char *canonical_name, const json_t *pin, struct err *err);
/* Deletes the owner's name, or for a digest all of them, from the shared place. */
int catalog_withdraw_image(struct runtime *runtime, const char *owner, const char *name,
                           bool *out_was_there, struct err *err);

/* Before a sandbox is handed over: keeps its image for it, unless a registry has that. */
int catalog_send_image(struct sandbox *sandbox, struct err *err);
/* Before the files of an archived sandbox come back: gets its image, unless that is here. */
int catalog_fetch_image(struct sandbox *sandbox, struct err *err);
