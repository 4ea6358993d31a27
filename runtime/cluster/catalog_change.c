/* Adding to a folder of the shared place, and deleting from it: the same for every kind. */
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/cluster/catalog_pending.h"
#include "runtime/cluster/shared.h"

#define NUMBERS_TRIED_MAX 1000

struct publication {
    const struct offering *offering;
    struct view *view;
    json_t *note;
    struct note_name files;
    struct note_name layer;
    bool may_borrow;
    json_t *lenders; /* the notes whose layer it shares, by their names */
};

static void publication_free(struct publication *publication)
{
    json_decref(publication->note);
    json_decref(publication->lenders);
}

static int draft(struct publication *publication, struct err *err)
{
    const struct offering *offering = publication->offering;
    struct runtime *runtime = publication->view->runtime;
    char id[NOTE_ID_SIZE];
    json_t *image = NULL;
    note_id_new(id);
    snprintf(publication->files.text, sizeof(publication->files.text), "files.%s", id);
    snprintf(publication->layer.text, sizeof(publication->layer.text), "layer.%s", id);
    if (offering->pin && layer_describe(runtime, offering->pin, &image, err) < 0)
        return -1;
    // clang-format off
    publication->note = json_pack("{s:i, s:s, s:s, s:s, s:s, s:s, s:I, s:O, s:b, s:o*}",
        "version", NOTE_VERSION,
        "id", id,
        "kind", offering->kind,
        "owner", offering->owner,
        "name", offering->name,
        "runner", runtime->config.cluster.name,
        "created_ms", (json_int_t)clock_wall_ms(),
        "standing", offering->standing,
        "shared", publication->view->owner[0] == '\0',
        "image", image);
    // clang-format on
    publication->lenders = json_object();
    return publication->note && publication->lenders ? 0 : err_no_memory(err);
}

/* Returns the layer that the folder has of the image, or NULL. */
static json_t *borrow_layer(struct publication *publication)
{
    const char *digest = note_text(publication->offering->pin, "digest");
    json_t *layer = NULL;
    const char *name;
    json_t *note;
    json_object_foreach(publication->view->live, name, note) {
        json_t *other = note_layer(note);
        if (json_member_is(note_image(note), "digest", digest) &&
            json_has(publication->view->listed, note_text(other, "name")) &&
            (!layer || json_equal(layer, other)) &&
            json_object_set(publication->lenders, name, note) == 0)
            layer = other;
    }
    return layer;
}

static int add_layer(struct publication *publication, struct err *err)
{
    const struct offering *offering = publication->offering;
    json_t *layer = publication->may_borrow ? json_incref(borrow_layer(publication)) : NULL;
    if (!layer && layer_upload(offering, publication->layer.text, &layer, err) < 0)
        return -1;
    return json_object_set_new(note_image(publication->note), "layer", layer) < 0
               ? err_no_memory(err)
               : 0;
}

/* Also above the versions that only this runner has, from before it joined. */
static uint32_t next_number(const struct publication *publication)
{
    const struct offering *offering = publication->offering;
    int64_t last = 0;
    const char *name;
    const json_t *note;
    json_object_foreach(publication->view->notes, name, note) {
        if (json_member_is(note, "kind", offering->kind) &&
            json_member_is(note, "name", offering->name))
            last = MAX(last, json_get_integer(note, "number"));
    }
    const struct catalog_entry *latest =
        offering->entry ? catalog_find_latest(publication->view->runtime, offering->entry->kind,
                                              offering->owner, offering->name)
                        : NULL;
    return (uint32_t)MAX(last, latest ? latest->snapshot.version : 0) + 1;
}

static int create_note(struct publication *publication, struct err *err)
{
    struct view *view = publication->view;
    struct catalog_entry *entry = publication->offering->entry;
    json_t *note = publication->note;
    uint32_t number = next_number(publication);
    for (int i = 0; i < NUMBERS_TRIED_MAX; i++, number++) {
        OWNED_JSON *holder = NULL;
        if (json_object_set_new(note, "number", json_integer(number)) < 0)
            return err_no_memory(err);
        if ((entry && entry_describe(entry, number, note, err) < 0) ||
            shared_create(view->runtime, view_path(view, note_name(note).text).text, note, &holder,
                          err) < 0)
            return -1;
        if (!holder)
            return json_object_set(view->notes, note_name(note).text, note) < 0 ? err_no_memory(err)
                                                                                : 0;
    }
    return err_set(err, ERR_CONFLICT, "Too many versions of it are being made. Try again.");
}

static int commit(struct publication *publication, bool needs_layer, struct err *err)
{
    struct view *view = publication->view;
    if (view_read(view, err) < 0 || (needs_layer && add_layer(publication, err) < 0))
        return -1;
    return create_note(publication, err);
}

static int put_all(struct publication *publication, struct err *err)
{
    const struct offering *offering = publication->offering;
    struct view *view = publication->view;
    json_t *files;
    if (offering->entry && entry_upload(offering, publication->files.text, &files, err) < 0)
        return -1;
    if (offering->entry && json_object_set_new(publication->note, "files", files) < 0)
        return err_no_memory(err);

    bool needs_layer =
        offering->pin && (offering->needs_layer || layer_is_needed(view, offering->pin));
    if (needs_layer)
        fiber_lock(&view->layer_lock, FIBER_FOREVER);
    int result = commit(publication, needs_layer, err);
    if (needs_layer)
        fiber_unlock(&view->layer_lock);
    return result ?: view_read(view, err);
}

/* Whoever deletes a lender that is still there will see the new note, and leave the layer. */
static bool keeps_its_layer(const struct publication *publication)
{
    const char *name;
    const json_t *lender;
    json_object_foreach(publication->lenders, name, lender) {
        if (json_equal(json_object_get(publication->view->live, name), lender))
            return true;
    }
    return json_object_size(publication->lenders) == 0;
}

/* Returns 1 if it has to be done again. */
static int publish(const struct offering *offering, bool may_borrow, struct err *err)
{
    struct view *view = offering->order.view;
    CLEANUP(publication_free)
    struct publication publication = {offering, view, .may_borrow = may_borrow};
    struct pending pending = {.view = view};
    if (draft(&publication, err) < 0)
        return -1;
    json_t *objects = json_pack("[s, s]", publication.files.text, publication.layer.text);
    int result = pending_begin(&pending, objects, err) ?: put_all(&publication, err);
    bool is_whole = result == 0 && keeps_its_layer(&publication);
    pending_end(&pending, result < 0 ? err : NULL);
    return result < 0 || is_whole ? result : change_withdraw(view, publication.note, err) ?: 1;
}

int change_publish(const struct offering *offering, struct err *err)
{
    if (!offering->order.view)
        return err_no_memory(err);
    int result = publish(offering, true, err);
    if ((result > 0 ? publish(offering, false, err) : result) < 0)
        return err_wrap(err, "Can't give it to the other runners");
    return 0;
}

int change_withdraw(struct view *view, const json_t *note, struct err *err)
{
    OWNED_JSON *held = json_incref((json_t *)note);
    const char *files = json_get_string(json_object_get(held, "files"), "name");
    json_t *objects = json_pack("[s*, s*]", files, json_get_string(note_layer(held), "name"));
    const struct view_path path = view_path(view, files ?: note_name(held).text);
    struct pending pending = {.view = view};
    int result = pending_begin(&pending, objects, err)
                     ?: shared_delete(view->runtime, path.text, err) ?: view_read(view, err);
    pending_end(&pending, result < 0 ? err : NULL);
    return result;
}
