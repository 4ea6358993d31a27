/*
 * What the files behind catalog.h share.
 *
 * The shared place has a folder for each owner, and one for what is everyone's. Nothing in there is
 * ever changed, so one listing tells a runner all that has happened:
 *
 *     snapshot.NAME.VERSION, template.NAME.VERSION
 *                  A note, made by put-if-absent
 *     image.ID     A note that gives an image a name. Of several for one name, the latest counts.
 *     hold.ID      A note that keeps an image for a sandbox on its way to another runner
 *     files.ID     The bundle of a snapshot or a template
 *     layer.ID     An image that no registry has, as one layer. The folder's notes may share it.
 *
 *     a note       {version, id, kind, owner, name, number, runner, created_ms, standing, shared,
 *                   entry?: its record, files?: an object,
 *                   image?: {digest, config, layers, origin?, layer?: an object}}
 *
 *     an object    {name, hash, bytes}
 *
 * Objects are written before their note. A note is *live* while its object is there, and *spent*
 * afterwards. So a version is deleted by deleting its files, and its note keeps the number taken.
 *
 * Whoever changes a folder first says so in "pending", and names the objects that may be left over.
 * It *settles* that at the end. After a crash its next daemon does, or a day later any runner.
 */
#pragma once

#include "runtime/cluster/catalog.h"
#include "runtime/oci/state.h"

#define NOTE_VERSION 1
#define NOTE_ID_SIZE 33
#define STALL_MS 600000

struct catalog_cache {
    struct list views; /* the least recently polled first */
    struct list changes;
    struct list errands;
    bool has_unsettled;
};

/* What this runner knows of one folder. It lasts as long as the daemon. */
struct view {
    struct list link;
    struct runtime *runtime;
    char owner[SANDBOX_OWNER_MAX + 1];
    char folder[64];
    /* Each is an object, by the names in the folder. A note that has just come may be in neither
     * of the last two. */
    json_t *listed;
    json_t *notes; /* null for one that couldn't be read, and {} for one that means nothing here */
    json_t *live;
    json_t *spent;
    json_t *images; /* the notes that count, by their images' names */

    int64_t asked_ms;
    int64_t read_ms; /* when the latest reading that succeeded began; 0 before */
    /* Readings are numbered. */
    uint64_t wanted;
    uint64_t begun;
    uint64_t succeeded;
    uint64_t failed;
    struct err failure;
    bool is_reading;
    struct fiber_queue read;
    struct fiber_lock layer_lock; /* so that an image is uploaded once */
};

static inline const char *note_text(const json_t *note, const char *key)
{
    return json_get_string(note, key) ?: "";
}

/* For a member of a view's `notes`. It may be live, and need any object. */
static inline bool note_is_unreadable(const json_t *note)
{
    return note && json_object_size(note) == 0;
}

static inline json_t *note_image(const json_t *note)
{
    return json_object_get(note, "image");
}

static inline json_t *note_layer(const json_t *note)
{
    return json_object_get(note_image(note), "layer");
}

/* catalog_view.c */

struct note_name {
    char text[128];
};
struct note_name note_name(const json_t *note);

struct view_path {
    char text[256];
};
struct view_path view_path(const struct view *view, const char *name);

/* It is followed for a while from now on. NULL if memory ran out. */
struct view *view_of(struct runtime *runtime, const char *owner);
/* NULL unless this runner has had to do with that folder. */
struct view *view_find(struct runtime *runtime, const char *owner);
bool view_is_failing(const struct view *view);
/* Asks for a reading that begins after this call, and returns its number. */
uint64_t view_want(struct view *view);
int view_await(struct view *view, uint64_t reading, int64_t deadline_ms, struct err *err);
int view_read(struct view *view, struct err *err);

/* catalog_objects.c */

/* Gives the next piece, which is empty only at the end; and takes one. */
typedef int object_source(void *context, struct span *out_piece, struct err *err);
typedef int object_sink(void *context, struct span piece, struct err *err);

struct object_order {
    struct view *view;
    const char *title; /* for the progress */
    const struct progress *progress;
};

/* Gives a new {name, hash, bytes}. */
int object_upload(const struct object_order *order, const char *name, object_source *source,
                  void *context, json_t **out_object, struct err *err);
/* Only success vouches for the pieces. */
int object_download(const struct object_order *order, const json_t *object, object_sink *sink,
                    void *context, struct err *err);

/* catalog_change.c */

/* Something new for a folder. */
struct offering {
    struct object_order order;
    struct catalog_entry *entry; /* a snapshot or a template; or NULL, with the next two */
    const char *kind;
    const char *name;
    const char *owner;
    const json_t *standing;
    const json_t *pin; /* of its image, or NULL */
    bool needs_layer;  /* although the pin has an origin */
};

/* Uploads what it needs, and makes its note. The view then has that. */
int change_publish(const struct offering *offering, struct err *err);
/* Safe to repeat. */
int change_withdraw(struct view *view, const json_t *note, struct err *err);
/* Settles what this runner has left pending, and what others have for long. */
int changes_recover(struct runtime *runtime, struct err *err);

/* catalog_errand.c */

#define ERRAND_KEY_SIZE 160

/* Slow work on a fiber of its own, which goes on when nobody waits any more. */
struct errand {
    struct list link;
    struct runtime *runtime;
    char key[ERRAND_KEY_SIZE];
    int (*run)(struct errand *errand, struct err *err);
    struct progress progress;
    char line[PROGRESS_TEXT_MAX];

    /* These are held until the last waiter has left. */
    struct catalog_entry *entry;
    struct view *view;
    json_t *note;
    struct image *image;

    unsigned holders;
    bool has_ended;
    int result;
    struct err failure;
    struct fiber_queue ended;
};

/* Borrowed, or NULL. Only one that is under way. */
struct errand *errand_find(struct runtime *runtime, const char *key);
/* It runs once the caller waits. Borrowed, or NULL after an error. */
struct errand *errand_begin(struct runtime *runtime, const char *key,
                            int (*run)(struct errand *, struct err *), struct err *err);
/* `out_image` is optional, and gets the errand's, held. */
int errand_await(struct errand *errand, const struct catalog_wait *wait, struct image **out_image,
                 struct err *err);

/* catalog_entries.c */

/* The live note of an entry, borrowed; or NULL. */
json_t *entries_find_note(const struct catalog_entry *entry);
/* Makes the catalog's entries those of the view. */
int entries_follow(struct view *view, struct err *err);
int entry_upload(const struct offering *offering, const char *name, json_t **out_object,
                 struct err *err);
/* Gives the entry that version, and puts it in its note. */
int entry_describe(struct catalog_entry *entry, uint32_t version, json_t *note, struct err *err);

/* catalog_layers.c */

/* A new {digest, config, layers, origin?} for a pin whose image is here. */
int layer_describe(struct runtime *runtime, const json_t *pin, json_t **out_image, struct err *err);
/* Whether a runner could not get that image from a registry: it is in none, or needed a login. */
bool layer_is_needed(struct view *view, const json_t *pin);
int layer_upload(const struct offering *offering, const char *name, json_t **out_object,
                 struct err *err);
/* Makes the image of a note present, from wherever it is, and holds it. */
int layer_obtain(struct view *view, const json_t *note, const struct catalog_wait *wait,
                 struct image **out_image, struct err *err);

/* catalog_images.c */

/* A new object for a view's `images`, or NULL. */
json_t *images_index(json_t *live_notes);
/* Takes away this runner's copies of the names that the view no longer has. */
int images_follow(struct view *view, struct err *err);

/* catalog_holds.c */

/* Gets the images of sandboxes that have come here, and lets go of the holds that have served. */
int holds_tend(struct runtime *runtime, struct err *err);

/* catalog_evict.c */

/* Deletes the least recently used copies, until the rest fit `cluster.cache_mb`. */
int copies_evict(struct runtime *runtime, struct err *err);
