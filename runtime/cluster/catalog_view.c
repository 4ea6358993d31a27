/* Reading a folder of the shared place. All who ask while one reading runs share the next. */
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/cluster/catalog_state.h"
#include "runtime/cluster/shared.h"
#include "runtime/cluster/state.h"

#define READERS_MAX 8

/* One listing, and the notes in it. */
struct reading {
    struct view *view;
    json_t *known; /* the notes that were there before the listing began */
    json_t *listed;
    json_t *notes;
    json_t *missing; /* the names of those that are yet to be read */
    size_t next;
    int result;
    struct err *err;
};

static void reading_free(struct reading *reading)
{
    json_decref(reading->known);
    json_decref(reading->listed);
    json_decref(reading->notes);
    json_decref(reading->missing);
}

struct note_name note_name(const json_t *note)
{
    struct note_name name;
    if (json_has(note, "entry"))
        snprintf(name.text, sizeof(name.text), "%s.%s.%lld", note_text(note, "kind"),
                 note_text(note, "name"), (long long)json_get_integer(note, "number"));
    else
        snprintf(name.text, sizeof(name.text), "%s.%s", note_text(note, "kind"),
                 note_text(note, "id"));
    return name;
}

struct view_path view_path(const struct view *view, const char *name)
{
    struct view_path path;
    snprintf(path.text, sizeof(path.text), "%s/%.180s", view->folder, name);
    return path;
}

struct view *view_find(struct runtime *runtime, const char *owner)
{
    if (!catalog_is_shared(runtime))
        return NULL;
    list_for_each(struct view, view, &runtime->catalog->cache->views, link)
        if (strcmp(view->owner, owner) == 0)
            return view;
    return NULL;
}

static struct view *add(struct runtime *runtime, const char *owner)
{
    struct view *view = calloc(1, sizeof(*view));
    if (!view)
        return NULL;
    view->runtime = runtime;
    snprintf(view->owner, sizeof(view->owner), "%s", owner);
    snprintf(view->folder, sizeof(view->folder), "catalog/%s",
             owner[0] != '\0' ? shared_part(owner).text : "everyone");
    fiber_queue_init(&view->read);
    fiber_lock_init(&view->layer_lock);
    list_append(&runtime->catalog->cache->views, &view->link);
    return view;
}

struct view *view_of(struct runtime *runtime, const char *owner)
{
    struct view *view = view_find(runtime, owner) ?: add(runtime, owner);
    if (view)
        view->asked_ms = clock_monotonic_ms();
    return view;
}

bool view_is_failing(const struct view *view)
{
    return view->failed > view->succeeded;
}

static bool is_object(const char *name)
{
    return span_starts_with(span_of_string(name), "files.") ||
           span_starts_with(span_of_string(name), "layer.");
}

static bool has_its_object(const json_t *note, const json_t *listed)
{
    const json_t *object = json_object_get(note, "files") ?: note_layer(note);
    return !object || json_has(listed, note_text(object, "name"));
}

/* Files that no known note has may be those of a new note, in the place of a spent one. */
static bool has_strange_files(const struct reading *reading)
{
    size_t count = 0;
    const char *name;
    const json_t *value;
    json_object_foreach(reading->listed, name, value) {
        const json_t *note = json_object_get(reading->known, name);
        count += span_starts_with(span_of_string(name), "files.");
        count -= json_has(note, "files") && has_its_object(note, reading->listed);
    }
    return count != 0;
}

static int list(struct reading *reading, struct err *err)
{
    OWNED_JSON *names = NULL;
    if (shared_list(reading->view->runtime, reading->view->folder, &names, err) < 0)
        return -1;
    int result = 0;
    for (size_t i = 0; i < json_array_size(names); i++)
        result |= json_object_set_new(reading->listed, json_string_value(json_array_get(names, i)),
                                      json_true());

    bool doubts_spent = has_strange_files(reading);
    const char *name;
    const json_t *value;
    json_object_foreach(reading->listed, name, value) {
        json_t *note = json_object_get(reading->known, name);
        if (json_is_object(note) && (!doubts_spent || has_its_object(note, reading->listed)))
            result |= json_object_set(reading->notes, name, note);
        else if (!is_object(name))
            result |= json_array_append_new(reading->missing, json_string(name));
    }
    return result < 0 ? err_no_memory(err) : 0;
}

/* One that is damaged, or of a newer Paddock, must not hide the others. A failure may pass. */
static int read_note(struct reading *reading, const char *name, struct err *err)
{
    const struct view *view = reading->view;
    OWNED_JSON *note = NULL;
    bool has_failed = shared_get(view->runtime, view_path(view, name).text, &note, err) < 0;
    if (has_failed && err->code != ERR_INTERNAL)
        return -1;
    if (!has_failed && !note)
        return 0;
    bool is_sound = json_get_integer(note, "version") == NOTE_VERSION &&
                    strcmp(note_name(note).text, name) == 0;
    if (!is_sound && !json_has(reading->known, name))
        log_line("read %s in the shared place: %s", view_path(view, name).text,
                 has_failed ? err->message : "It is damaged, or a newer Paddock wrote it.");
    json_t *kept = is_sound ? TAKE(note) : has_failed ? json_null() : json_object();
    return json_object_set_new(reading->notes, name, kept) < 0 ? err_no_memory(err) : 0;
}

static void reader_main(void *context)
{
    struct reading *reading = context;
    while (reading->result == 0 && reading->next < json_array_size(reading->missing)) {
        struct err err;
        const json_t *name = json_array_get(reading->missing, reading->next++);
        if (read_note(reading, json_string_value(name), &err) < 0) {
            reading->result = -1;
            *reading->err = err;
        }
    }
}

static int read_missing(struct reading *reading)
{
    unsigned count = (unsigned)MIN(json_array_size(reading->missing), READERS_MAX);
    if (count > 0 && cluster_work_together(count, reader_main, reading, reading->err) < 0)
        return -1;
    return reading->result;
}

/*
 * A listing is not of one moment, and may show a new note without its object. So only a note that
 * was known before it is surely spent.
 */
static int take(struct reading *reading, struct err *err)
{
    struct view *view = reading->view;
    OWNED_JSON *live = json_object();
    OWNED_JSON *spent = json_object();
    int result = live && spent ? 0 : -1;
    const char *name;
    json_t *note;
    json_object_foreach(reading->notes, name, note) {
        if (note_is_unreadable(note))
            continue;
        if (has_its_object(note, reading->listed))
            result |= json_object_set(live, name, note);
        else if (json_equal(note, json_object_get(reading->known, name)))
            result |= json_object_set(spent, name, note);
    }
    json_t *images = result == 0 ? images_index(live) : NULL;
    if (!images)
        return err_no_memory(err);

    json_t *old[] = {view->listed, view->notes, view->live, view->spent, view->images};
    for (size_t i = 0; i < ARRAY_LENGTH(old); i++)
        json_decref(old[i]);
    view->listed = TAKE(reading->listed);
    view->notes = TAKE(reading->notes);
    view->live = TAKE(live);
    view->spent = TAKE(spent);
    view->images = images;
    return 0;
}

static int read_once(struct view *view, struct err *err)
{
    CLEANUP(reading_free)
    struct reading reading = {
        .view = view,
        .known = view->notes ? json_copy(view->notes) : json_object(),
        .listed = json_object(),
        .notes = json_object(),
        .missing = json_array(),
        .err = err,
    };
    if (!reading.known || !reading.listed || !reading.notes || !reading.missing)
        return err_no_memory(err);
    if (list(&reading, err) < 0 || read_missing(&reading) < 0 || take(&reading, err) < 0)
        return -1;
    return entries_follow(view, err) ?: images_follow(view, err);
}

static void read_main(void *context)
{
    struct view *view = context;
    while (view->begun < view->wanted) {
        struct err err;
        int64_t began_ms = clock_monotonic_ms();
        view->begun++;
        if (read_once(view, &err) == 0) {
            view->succeeded = view->begun;
            view->read_ms = began_ms;
        } else {
            view->failed = view->begun;
            view->failure = err;
        }
        fiber_wake_all(&view->read);
    }
    view->is_reading = false;
}

uint64_t view_want(struct view *view)
{
    view->wanted = view->begun + 1;
    if (!view->is_reading)
        view->is_reading = fiber_start(read_main, view, NULL, &view->failure) == 0;
    if (!view->is_reading)
        view->failed = ++view->begun;
    return view->wanted;
}

/* Any failure meanwhile counts, so that nobody waits for two. */
int view_await(struct view *view, uint64_t reading, int64_t deadline_ms, struct err *err)
{
    for (uint64_t failed = MIN(view->failed, reading - 1); view->succeeded < reading;) {
        if (view->failed > failed) {
            *err = view->failure;
            return err_wrap(err, "Can't read the cluster's catalog");
        }
        if (!fiber_wait(&view->read, deadline_ms))
            return err_set_retry(
                err, ERR_UNAVAILABLE, 5,
                "Can't read the cluster's catalog: the shared place doesn't answer in time.");
    }
    return 0;
}

int view_read(struct view *view, struct err *err)
{
    return view ? view_await(view, view_want(view), FIBER_FOREVER, err) : err_no_memory(err);
}
