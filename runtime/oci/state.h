/*
 * What the files behind images.h share. An image's record, under its digest, is:
 *
 *     "config"     {env, workdir, user}
 *     "layers"     [{digest, diff_id, bytes}], the lowest first
 *     "claims"     [{owner, name, shared, named_ms, origin?, cluster?}]: who has shown that they
 *                  have it. `cluster` says that the name is a copy of one in the shared place.
 *                  `name` is canonical, or "" once it has gone. `origin` is where it can be pulled.
 *     "original"   the layers that it had on the runner that has sent it as one
 *     "fetched"    {repository: {digest: true}}: the layers whose blobs did come from there
 *     "used_ms"
 *     "unflushed"  the boot in which its layers were written, until they are surely on the disk
 *
 * The records decide which layers exist. One is published before a record names it, and is removed
 * after the last has gone, so whatever else the launcher has is a leftover.
 */
#pragma once

#include "runtime/oci/images.h"

/* No owner has these names. The first has no claim, and so sees only what is everyone's. */
#define IMAGES_NOBODY ""
#define IMAGES_DEFAULT_OWNER "\tdefault"
#define IMAGES_COPY_PREFIX "\tcopy "

struct image {
    struct list link;
    struct oci_digest digest;
    json_t *record;
    int64_t used_ms;
    unsigned holders; /* those who are about to pin it */
    bool is_going;    /* its record is being deleted */
    bool is_being_flushed;

    struct fiber_lock stack_lock;
    struct image_id stack; /* empty until this daemon has made one */
    struct image_id next_stack;
    uint64_t trust_date; /* as `stack` has it */
};

struct images {
    struct list all;
    struct fiber_lock records_lock; /* held to change `all`, or a record */
    struct fiber_lock disk_lock;    /* held to publish a layer, or to remove one */
    struct fiber_lock sweep_lock;
    struct fiber_lock eviction_lock;
    struct fiber_lock flush_lock;
    struct list fills;
    struct fiber_queue fills_changed;
    struct list pulls;
    struct list builds;
    bool is_untidy; /* the launcher may have leftovers */
    int64_t swept_ms;

    struct default_image {
        struct oci_name name; /* that was last tried */
        bool is_settling;
        bool has_settled;
        struct fiber_queue changed;
    } default_image;
};

/* A repository with its registry, or "" for an archive. */
struct origin {
    char text[sizeof(struct oci_name)];
};
struct origin origin_of(const struct oci_reference *reference);

/* records.c. The caller of those that take a `struct err` holds the records' lock. */

struct image *image_find(const struct images *images, const char *digest);
void image_release(struct image **image);
#define OWNED_IMAGE CLEANUP(image_release) struct image
bool image_is_in_use(struct runtime *runtime, const struct image *image);
/* Adds the image, or replaces its record. Takes `record`, which may be NULL for lack of memory. */
int image_save(struct runtime *runtime, json_t *record, struct err *err);
/* It is out of sight at once. Its layers stay until a sweep. */
int image_remove(struct runtime *runtime, struct image *image, struct err *err);
/* Adds to `sizes` the bytes of each of those layers, by its digest. The second sums that up. */
int layers_note_sizes(json_t *sizes, const json_t *layers);
uint64_t layers_sum_sizes(json_t *sizes);
/* These take a record, or anything else with its "config" and "layers". */
json_t *image_original_layers(const json_t *record);
uint64_t image_size_bytes(const json_t *record);
bool image_has_same_content(const json_t *record, const json_t *other);

/* claims.c */

/* Whether the names that it gives are everyone's. */
bool image_asker_shares(const struct image_asker *asker);
/* Whether `owner` may use it. */
bool image_is_open_to(const struct image *image, const char *owner);
bool image_has_name(const struct image *image);
bool image_can_be_pulled_again(const struct image *image);
/* Whether it counts against the owner's quota. */
bool image_burdens(struct runtime *runtime, const struct image *image, const char *owner);
size_t images_count_other_names(const struct images *images, const char *owner, const char *name);
/* Saves `record`, which it takes, with a name that no other image of the asker's has afterwards. */
int image_save_named(struct runtime *runtime, json_t *record, const struct image_asker *asker,
                     const char *name, const char *origin, struct err *err);

/* names.c */

/* A new pin. `name` is canonical, or NULL. */
json_t *image_pin(struct image *image, const char *owner, const char *name);
/* The digits of a whole or shortened digest, or NULL for any other text. */
const char *image_digits_of(const char *text);
bool image_digest_begins(const char *digest, const char *digits);
/* Refuses what reads as the start of a digest, unless it is that of just one of the owner's. */
int images_check_digits(const struct images *images, const char *owner, const char *text,
                        struct err *err);
/* Refuses what no image can be called. */
int image_name_parse(const char *text, struct oci_reference *out_reference, struct err *err);
/* Both are "" for what is no image's name. The second is as people write it. */
struct oci_name image_name_canonical(const char *name);
struct oci_name image_name_shorten(const char *name);
/* A name comes before the start of a digest, which leaves `out_name` empty. */
struct image *images_look_up(const struct images *images, const char *owner, const char *text,
                             struct oci_name *out_name);

/* fill.c, fill_known.c and fill_quota.c */

void images_lift_quotas(struct policy *policy);
/* Gets what is missing of the source's image, names it and holds it. A failure leaves nothing. */
int fill_image(struct runtime *runtime, const struct image_asker *asker, struct oci_source *source,
               const struct oci_manifest *manifest, const struct oci_reference *name,
               bool is_from_registry, struct image **out_image, struct err *err);
/* Whether the work that is under way needs the layer or the draft of that name. */
bool fills_need(const struct images *images, const char *file_name);

/* removal.c. It always fails: the image is another's. */
int images_refuse_deletion(const char *name, struct err *err);

/* tidy.c */

/* Removes the images that have neither a name nor a use, and the files that nothing needs. */
int images_sweep(struct runtime *runtime, struct err *err);
/* Evicts what can be pulled again while the disk is short. Fails if a pull must not go on. */
int images_make_room(struct runtime *runtime, struct err *err);
int images_flush_layers(struct runtime *runtime, struct err *err);
/* Has the new images flushed, in the background. */
void images_flush_soon(struct runtime *runtime);
