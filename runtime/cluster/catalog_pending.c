#include "runtime/cluster/catalog_pending.h"

#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/cluster/shared.h"

/* It has notes named RUNNER.SECONDS.ID: {version, owner, objects}. */
#define FOLDER "pending"
#define ABANDONED_SECONDS ((int64_t)24 * 60 * 60)

void note_id_new(char out_id[NOTE_ID_SIZE])
{
    uint8_t bytes[NOTE_ID_SIZE / 2];
    id_random_bytes(bytes, sizeof(bytes));
    text_encode_hex(out_id, span_of(bytes, sizeof(bytes)));
}

static struct view_path path_of(const char *name)
{
    struct view_path path;
    snprintf(path.text, sizeof(path.text), FOLDER "/%s", name);
    return path;
}

int pending_begin(struct pending *pending, json_t *objects, struct err *err)
{
    struct runtime *runtime = pending->view->runtime;
    char id[NOTE_ID_SIZE];
    note_id_new(id);
    snprintf(pending->name, sizeof(pending->name), "%s.%lld.%s",
             shared_part(runtime->config.cluster.name).text, (long long)(clock_wall_ms() / 1000),
             id);
    pending->objects = objects;
    list_append(&runtime->catalog->cache->changes, &pending->link);
    OWNED_JSON *note = json_pack("{s:i, s:s, s:O}", "version", NOTE_VERSION, "owner",
                                 pending->view->owner, "objects", objects);
    return shared_put(runtime, path_of(pending->name).text, note, err);
}

static bool is_needed(const struct view *view, const char *object)
{
    const char *name;
    const json_t *note;
    json_object_foreach(view->notes, name, note) {
        if (!json_has(view->spent, name) &&
            (json_member_is(json_object_get(note, "files"), "name", object) ||
             json_member_is(note_layer(note), "name", object)))
            return true;
    }
    return false;
}

static bool has_unreadable(const struct view *view)
{
    const char *name;
    const json_t *note;
    json_object_foreach(view->notes, name, note) {
        if (note_is_unreadable(note))
            return true;
    }
    return false;
}

/* While a name has any version, the note of its highest keeps that from being given again. */
static bool guards_number(const struct view *view, const json_t *spent)
{
    bool has_heir = false;
    const char *name;
    const json_t *note;
    json_object_foreach(view->notes, name, note) {
        if (!json_member_is(note, "kind", note_text(spent, "kind")) ||
            !json_member_is(note, "name", note_text(spent, "name")))
            continue;
        if (json_get_integer(note, "number") > json_get_integer(spent, "number"))
            return false;
        has_heir |= !json_has(view->spent, name);
    }
    return has_heir && json_has(spent, "entry");
}

/* An upload that was cut off has left parts that no listing shows. */
static int settle(struct view *view, const char *name, const json_t *objects, bool is_complete,
                  struct err *err)
{
    struct runtime *runtime = view->runtime;
    for (size_t i = 0; i < json_array_size(objects); i++) {
        const char *object = json_string_value(json_array_get(objects, i)) ?: "";
        bool is_listed = json_has(view->listed, object);
        if (is_needed(view, object) || (is_complete && !is_listed))
            continue;
        if (is_listed && has_unreadable(view))
            return err_set(err, ERR_CONFLICT, "%s stays while a note beside it can't be read.",
                           view_path(view, object).text);
        if (shared_delete(runtime, view_path(view, object).text, err) < 0)
            return -1;
    }

    OWNED_JSON *spent = json_incref(view->spent);
    const char *key;
    const json_t *note;
    json_object_foreach(spent, key, note) {
        if (!guards_number(view, note) &&
            shared_delete_note(runtime, view_path(view, key).text, note, err) < 0)
            return -1;
    }
    return shared_delete_note(runtime, path_of(name).text, NULL, err);
}

void pending_end(struct pending *pending, const struct err *failure)
{
    struct view *view = pending->view;
    struct err ignored;
    /* Whoever waits for the error should not wait for this too. */
    if (failure || settle(view, pending->name, pending->objects, true, &ignored) < 0)
        view->runtime->catalog->cache->has_unsettled = true;
    list_remove(&pending->link);
    json_decref(TAKE(pending->objects));
}

static bool is_due(struct runtime *runtime, const char *name)
{
    list_for_each(struct pending, pending, &runtime->catalog->cache->changes, link)
        if (strcmp(pending->name, name) == 0)
            return false;
    const char *dot = strchr(name, '.');
    return span_starts_with(span_of_string(name), shared_part(runtime->config.cluster.name).text) ||
           (dot && clock_wall_ms() / 1000 - strtoll(dot + 1, NULL, 10) > ABANDONED_SECONDS);
}

/* It takes two readings to know that a note is spent. */
static int recover(struct runtime *runtime, const char *name, struct err *err)
{
    OWNED_JSON *note = NULL;
    if (shared_get(runtime, path_of(name).text, &note, err) < 0)
        return -1;
    if (json_get_integer(note, "version") != NOTE_VERSION)
        return 0;
    struct view *view = view_of(runtime, note_text(note, "owner"));
    for (int i = 0; i < 2; i++)
        if (view_read(view, err) < 0)
            return -1;
    return settle(view, name, json_object_get(note, "objects"), false, err);
}

int changes_recover(struct runtime *runtime, struct err *err)
{
    OWNED_JSON *names = NULL;
    if (shared_list(runtime, FOLDER, &names, err) < 0)
        return -1;
    int result = 0;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (is_due(runtime, name) && recover(runtime, name, err) < 0)
            result = -1;
        if (result < 0 && err->code == ERR_UNAVAILABLE)
            break;
    }
    return result;
}
