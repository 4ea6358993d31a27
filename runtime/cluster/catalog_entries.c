/*
 * Snapshots and templates. Each live note has an entry in the catalog, so that finding, listing and
 * counting them is as on one machine. It is *absent* until its files are first needed.
 */
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/catalog/bundles.h"
#include "runtime/cluster/catalog_state.h"
#include "runtime/pool/pool.h"
#include "runtime/sandbox/memory_image.h"

/* For so long after a call has given up, a new one is taken to be its repeat. */
#define UPLOAD_AWAITED_MS 60000

static bool is_copy_in(const struct catalog_entry *entry, const struct view *view)
{
    return entry->shared && entry->state != ENTRY_DELETED && strcmp(entry->owner, view->owner) == 0;
}

json_t *entries_find_note(const struct catalog_entry *entry)
{
    const struct view *view = view_find(entry->runtime, entry->owner);
    json_t *note = view ? json_object_get(view->live, note_text(entry->shared, "note")) : NULL;
    return json_member_is(note, "id", note_text(entry->shared, "id")) ? note : NULL;
}

static bool has_unreadable_note(const struct catalog_entry *entry, const struct view *view)
{
    return note_is_unreadable(json_object_get(view->notes, note_text(entry->shared, "note")));
}

static int add_absent(struct view *view, const json_t *note, struct err *err)
{
    OWNED_ENTRY *entry = NULL;
    int result = entry_decode(view->runtime, json_object_get(note, "entry"), &entry);
    /* What this runner downloads is not what a sandbox here has written. */
    if (entry)
        entry->id = entry->snapshot.source = sandbox_id_new();
    if (result < 0 || !entry || !entry->shared)
        return err_set(err, ERR_INTERNAL, "%s in the shared place is damaged. Delete it there.",
                       view_path(view, note_name(note).text).text);
    entry->state = ENTRY_READY;
    entry->is_absent = true;
    return 0;
}

static struct catalog_entry *find_deleted(const struct view *view)
{
    list_for_each(struct catalog_entry, entry, &view->runtime->catalog->entries, link)
        if (is_copy_in(entry, view) && entry->state == ENTRY_READY && !entries_find_note(entry) &&
            !has_unreadable_note(entry, view))
            return entry;
    return NULL;
}

int entries_follow(struct view *view, struct err *err)
{
    struct runtime *runtime = view->runtime;
    bool has_changed = false;
    for (struct catalog_entry *found; (found = find_deleted(view)); has_changed = true) {
        OWNED_ENTRY *entry = entry_hold(found);
        if (entry_drop(entry, err) < 0)
            return -1;
    }

    OWNED_JSON *known = json_object();
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (is_copy_in(entry, view) &&
            json_object_set_new(known, note_text(entry->shared, "id"), json_true()) < 0)
            return err_no_memory(err);
    const char *name;
    const json_t *note;
    json_object_foreach(view->live, name, note) {
        if (json_has(note, "entry") && !json_has(known, note_text(note, "id")) &&
            add_absent(view, note, err) < 0)
            return -1;
    }
    if (has_changed && view->owner[0] == '\0')
        pool_review(runtime);
    return 0;
}

/* A template's sandboxes are told which version they are of. */
static int renumber(struct catalog_entry *entry, uint32_t version, struct err *err)
{
    entry->snapshot.version = entry->snapshot.last_version = version;
    if (entry->kind != ENTRY_TEMPLATE)
        return 0;
    OWNED_JSON *part = json_copy(json_object_get(entry->snapshot.machine, "template"));
    if (json_object_set_new(part, "name", json_string(entry_label(entry).text)) < 0)
        return err_no_memory(err);
    return machine_change(&entry->snapshot.machine, "template", TAKE(part), err);
}

int entry_describe(struct catalog_entry *entry, uint32_t version, json_t *note, struct err *err)
{
    const struct memory_image *memory = entry->snapshot.memory;
    if (renumber(entry, version, err) < 0)
        return -1;
    if (json_object_set_new(note, "entry", json_null()) < 0)
        return err_no_memory(err);
    json_decref(entry->shared);
    // clang-format off
    entry->shared = json_pack("{s:s, s:s, s:s, s:s*, s:o*}",
        "id", note_text(note, "id"),
        "note", note_name(note).text,
        "source", entry->snapshot.source.text,
        "memory_runner", memory ? note_text(note, "runner") : NULL,
        "memory_bytes", memory ? json_integer((json_int_t)memory->size_bytes) : NULL);
    // clang-format on

    OWNED_JSON *record = entry->shared ? entry_encode(entry) : NULL;
    json_object_del(record, "memory");
    json_object_del(record, "arguments");
    return json_object_set(note, "entry", record) < 0 ? err_no_memory(err) : 0;
}

static int read_bundle(void *reader, struct span *out_piece, struct err *err)
{
    return bundle_read(reader, clock_monotonic_ms() + STALL_MS, out_piece, err);
}

int entry_upload(const struct offering *offering, const char *name, json_t **out_object,
                 struct err *err)
{
    struct catalog_entry *entry = offering->entry;
    OWNED_BUNDLE_READER *reader = NULL;
    if (snapshot_export(entry, &reader, err) < 0 ||
        object_upload(&offering->order, name, read_bundle, reader, out_object, err) < 0)
        return -1;
    entry->unpacked_bytes = bundle_reader_size_bytes(reader);
    return 0;
}

int catalog_share(struct catalog_entry *entry, const struct progress *progress, struct err *err)
{
    if (!catalog_is_shared(entry->runtime))
        return 0;
    char title[PROGRESS_TEXT_MAX];
    snprintf(title, sizeof(title), "Uploading the %s %s", entry_kind_name(entry->kind),
             entry->name);
    OWNED_JSON *pin = json_incref(json_object_get(entry->snapshot.machine, "image"));
    const struct offering offering = {
        {view_of(entry->runtime, entry->owner), title, progress},
        entry,
        entry_kind_name(entry->kind),
        entry->name,
        entry->owner,
        entry->standing,
        pin,
        entry->needs_layer,
    };
    entry->used_ms = clock_wall_ms();
    return change_publish(&offering, err);
}

static int upload(struct errand *errand, struct err *err)
{
    return snapshot_publish(errand->entry, &errand->progress, err);
}

int catalog_begin_upload(struct catalog_entry *snapshot, uint64_t step, struct err *err)
{
    struct errand *errand = errand_begin(snapshot->runtime, snapshot->id.text, upload, err);
    if (!errand)
        return -1;
    errand->entry = entry_hold(snapshot);
    snapshot->upload.step = step;
    return 0;
}

bool catalog_is_uploading(const struct catalog_entry *snapshot)
{
    return catalog_is_shared(snapshot->runtime) && snapshot->state == ENTRY_MAKING &&
           errand_find(snapshot->runtime, snapshot->id.text);
}

struct catalog_entry *catalog_find_upload(const struct sandbox *sandbox, const char *name,
                                          bool with_memory)
{
    list_for_each(struct catalog_entry, entry, &sandbox->runtime->catalog->entries, link)
        if (clock_monotonic_ms() < entry->upload.awaited_until_ms &&
            entry->state != ENTRY_DELETED &&
            strcmp(entry->snapshot.source.text, sandbox->id.text) == 0 &&
            strcmp(entry->name, name) == 0 && entry->upload.step == history_last_step(sandbox) &&
            (entry->snapshot.memory != NULL) == with_memory)
            return entry_hold(entry);
    return NULL;
}

static int write_bundle(void *writer, struct span piece, struct err *err)
{
    return bundle_write(writer, piece, clock_monotonic_ms() + STALL_MS, err);
}

static int use_own_machine(void *entry, const json_t *foreign UNUSED, const json_t **out_machine,
                           struct err *err UNUSED)
{
    *out_machine = ((const struct catalog_entry *)entry)->snapshot.machine;
    return 0;
}

/* While it is absent its record is a tombstone, so the daemon may die at any point. */
static int unpack(struct errand *errand, struct err *err)
{
    struct catalog_entry *entry = errand->entry;
    char title[PROGRESS_TEXT_MAX];
    snprintf(title, sizeof(title), "Downloading the %s %s", entry_kind_name(entry->kind),
             entry_label(entry).text);
    const struct object_order order = {errand->view, title, &errand->progress};
    const struct bundle_target target = {entry->id,
                                         MAX(entry->disk_mb * MIB, entry->unpacked_bytes),
                                         .choose = use_own_machine, .context = entry};
    OWNED_BUNDLE_RESULT result = {0};
    OWNED_BUNDLE_WRITER *writer = NULL;
    if (entry_save(entry, err) < 0 ||
        bundle_writer_open(entry->runtime, &target, &writer, err) < 0 ||
        object_download(&order, json_object_get(errand->note, "files"), write_bundle, writer, err) <
            0 ||
        bundle_finish(writer, clock_monotonic_ms() + STALL_MS, &result, err) < 0)
        return -1;
    bundle_writer_close(&writer);
    json_decref(entry->warnings);
    entry->warnings = json_incref(result.warnings);
    return snapshot_freeze(entry, err);
}

static int explain_deletion(const struct catalog_entry *entry, struct err *err)
{
    return err_set(err, ERR_NOT_FOUND, "The %s %s has just been deleted.",
                   entry_kind_name(entry->kind), entry_label(entry).text);
}

static int mark_present(struct catalog_entry *entry, struct err *err)
{
    fiber_lock(&entry->lock, FIBER_FOREVER);
    entry->is_absent = false;
    int result =
        entry->state == ENTRY_READY ? entry_save(entry, err) : explain_deletion(entry, err);
    fiber_unlock(&entry->lock);
    return result;
}

static int download(struct errand *errand, struct err *err)
{
    struct catalog_entry *entry = errand->entry;
    const struct catalog_wait wait = {FIBER_FOREVER, &errand->progress};
    if ((!note_image(errand->note) ||
         layer_obtain(errand->view, errand->note, &wait, &errand->image, err) == 0) &&
        unpack(errand, err) == 0) {
        int result = mark_present(entry, err);
        if (entry->kind == ENTRY_TEMPLATE)
            pool_review(entry->runtime);
        return result;
    }

    struct err ignored;
    struct launcher_request request = {.op = LAUNCHER_REMOVE, .sandbox = entry->id};
    launcher_call(entry->runtime->launcher, &request, NULL, NULL, &ignored);
    return err_wrap(err, "Can't get the %s %s", entry_kind_name(entry->kind),
                    entry_label(entry).text);
}

static struct errand *begin_download(struct catalog_entry *entry, struct err *err)
{
    json_t *note = entries_find_note(entry);
    if (!note) {
        explain_deletion(entry, err);
        return NULL;
    }
    struct errand *errand = errand_begin(entry->runtime, entry->id.text, download, err);
    if (errand) {
        errand->entry = entry_hold(entry);
        errand->view = view_of(entry->runtime, entry->owner);
        errand->note = json_incref(note);
    }
    return errand;
}

int catalog_await(struct catalog_entry *entry, const struct catalog_wait *wait, struct err *err)
{
    if (!catalog_is_shared(entry->runtime))
        return 0;
    entry->used_ms = clock_wall_ms();
    entry->upload.awaited_until_ms = 0;
    struct errand *errand = errand_find(entry->runtime, entry->id.text);
    if (!errand && !entry->is_absent)
        return entry->state == ENTRY_MAKING
                   ? err_set(err, ERR_UNAVAILABLE, "Its upload has failed. Try again.")
                   : 0;
    if (!errand && !(errand = begin_download(entry, err)))
        return -1;

    int result = errand_await(errand, wait, NULL, err);
    if (catalog_is_uploading(entry))
        entry->upload.awaited_until_ms = clock_monotonic_ms() + UPLOAD_AWAITED_MS;
    entry->used_ms = clock_wall_ms();
    return result;
}

int catalog_withdraw(struct catalog_entry *entry, struct err *err)
{
    if (!entry->shared || !catalog_is_shared(entry->runtime))
        return 0;
    struct view *view = view_of(entry->runtime, entry->owner);
    if (!entries_find_note(entry) && view_read(view, err) < 0)
        return -1;
    if (has_unreadable_note(entry, view))
        return err_set(err, ERR_CONFLICT,
                       "%s in the shared place can't be read. Try again, or have the operator "
                       "delete it there.",
                       view_path(view, note_text(entry->shared, "note")).text);
    const json_t *note = entries_find_note(entry);
    return note ? change_withdraw(view, note, err) : 0;
}
