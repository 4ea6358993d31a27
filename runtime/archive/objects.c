/*
 * The objects that this Paddock has written, and the collection of those that it no longer needs.
 * The store has each one's key, with an empty JSON object: see STORE_FORMAT_VERSION.
 */
#include <stdio.h>

#include "runtime/archive/client.h"
#include "runtime/archive/state.h"
#include "runtime/base/clock.h"
#include "runtime/base/retry.h"
#include "runtime/cluster/cluster.h"
#include "runtime/layers/envelope.h"
#include "runtime/sandbox/layers_bundle.h"

#define RETRY_FIRST_MS 1000
#define RETRY_LAST_MS 3600000
#define LIST_MAX_BYTES (32 * MIB)

int object_claim(struct runtime *runtime, const struct object_key *key, struct err *err)
{
    return store_put(runtime->store, STORE_ARCHIVES, span_of_string(key->text),
                     span_of_string("{}"), err);
}

int object_disclaim(struct runtime *runtime, const struct object_key *key, struct err *err)
{
    return store_delete(runtime->store, STORE_ARCHIVES, span_of_string(key->text), err);
}

int archive_adopt(const struct sandbox *sandbox, struct err *err)
{
    bool is_imported = sandbox->archive.hash[0] == '\0';
    return is_imported ? 0 : object_claim(sandbox->runtime, &sandbox->archive.key, err);
}

int archive_disown(const struct sandbox *sandbox, struct err *err)
{
    return object_disclaim(sandbox->runtime, &sandbox->archive.key, err);
}

static int delete_object(struct runtime *runtime, const struct object_key *key, int64_t deadline_ms,
                         struct err *err)
{
    OWNED_ARCHIVER *archiver = NULL;
    struct span nothing;
    if (archiver_open(runtime, ARCHIVER_DELETE, key, deadline_ms, &archiver, err) < 0)
        return -1;
    return archiver_read(archiver, ARCHIVER_END, &nothing, err);
}

int objects_probe(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    struct object_key unused = object_key_new(&sandbox->id, sandbox->name);
    return delete_object(sandbox->runtime, &unused, deadline_ms, err);
}

/* It may have gone to another runner, with its sandbox, since the collection began. */
static bool is_ours(struct runtime *runtime, const struct object_key *key)
{
    struct object_key same;
    struct object_origin origin;
    struct err ignored;
    OWNED_BUF claim = {0};
    struct span text = span_of_string(key->text);
    return object_key_parse(text, &same, &origin) == 0 && !cluster_is_moving(runtime, &origin.id) &&
           store_get(runtime->store, STORE_ARCHIVES, text, &claim, &ignored) == 0;
}

static bool is_in_use(struct runtime *runtime, const struct object_key *key)
{
    list_for_each(struct archive_job, job, &runtime->archives->jobs, link)
        if (strcmp(job->key.text, key->text) == 0)
            return true;
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (strcmp(sandbox->archive.key.text, key->text) == 0)
            return true;
    return false;
}

struct search {
    struct runtime *runtime;
    struct buf keys;
};

static int note_if_unused(struct span text, struct span value UNUSED, void *context,
                          struct err *err)
{
    struct search *search = context;
    struct object_key key;
    struct object_origin origin;
    if (object_key_parse(text, &key, &origin) < 0)
        return 0;
    const struct sandbox *writer = registry_find_id(search->runtime, &origin.id);
    if (!writer || strcmp(writer->archive.key.text, key.text) != 0)
        buf_append(&search->keys, &key, sizeof(key));
    return search->keys.failed ? err_no_memory(err) : 0;
}

/* One that can't be deleted doesn't hold up the rest, unless the whole archive is out of reach. */
static int collect(struct runtime *runtime, struct err *err)
{
    struct search search = {.runtime = runtime};
    int result = store_each(runtime->store, STORE_ARCHIVES, note_if_unused, &search, err);
    struct object_key key;
    for (size_t at = 0; at < search.keys.length && !runtime->closing; at += sizeof(key)) {
        memcpy(&key, search.keys.data + at, sizeof(key));
        if (is_in_use(runtime, &key) || !is_ours(runtime, &key) ||
            (delete_object(runtime, &key, FIBER_FOREVER, err) == 0 &&
             store_delete(runtime->store, STORE_ARCHIVES, span_of_string(key.text), err) == 0))
            continue;
        result = err_wrap(err, "%s", key.text);
        if (err->code == ERR_UNAVAILABLE)
            break;
    }
    buf_free(&search.keys);
    return result;
}

static void collect_main(void *context)
{
    struct runtime *runtime = context;
    struct archives *archives = runtime->archives;
    struct retry retry = {"delete an archive", RETRY_FIRST_MS, RETRY_LAST_MS, 0};
    while (!runtime->closing) {
        struct err err;
        archives->has_garbage = false;
        bool failed = retry_is_needed(&retry, collect(runtime, &err), &err);
        if (!archives->has_garbage)
            fiber_wait(&archives->wanted,
                       failed ? clock_monotonic_ms() + retry.wait_ms : FIBER_FOREVER);
    }
}

void archive_collect(struct runtime *runtime)
{
    runtime->archives->has_garbage = true;
    fiber_wake_all(&runtime->archives->wanted);
}

int archive_start(struct runtime *runtime, struct err *err)
{
    runtime->archives = calloc(1, sizeof(*runtime->archives));
    if (!runtime->archives)
        return err_no_memory(err);
    list_init(&runtime->archives->jobs);
    fiber_queue_init(&runtime->archives->wanted);
    fiber_queue_init(&runtime->archives->job_ended);
    return runtime->facts.blocker[0] != '\0' ? 0 : fiber_start(collect_main, runtime, NULL, err);
}

struct archive_place archive_place(const struct runtime *runtime)
{
    struct archive_place place;
    const char *given = json_get_string(runtime->config.document, "archive");
    snprintf(place.text, sizeof(place.text), "%.400s (\"archive\" in config.json%s)",
             given ?: "the state folder's archives/", given ? "" : " names another place");
    return place;
}

int archive_peek(struct runtime *runtime, const struct object_key *key, json_t **out_description,
                 struct err *err)
{
    CLEANUP(envelope_free) struct envelope envelope = {0};
    OWNED_ARCHIVER *archiver = NULL;
    if (archiver_open(runtime, ARCHIVER_GET, key, FIBER_FOREVER, &archiver, err) < 0)
        return -1;
    while (!envelope.has_manifest) {
        struct span piece;
        struct span layer;
        if (archiver_read(archiver, ARCHIVER_DATA, &piece, err) < 0)
            return -1;
        if (piece.length == 0)
            return err_set(err, ERR_INVALID_ARGUMENT, "The bundle is damaged: it was cut short.");
        if (envelope_take(&envelope, piece, &layer, err) < 0)
            return -1;
    }

    OWNED_JSON *manifest = NULL;
    if (bundle_parse_manifest(buf_span(&envelope.manifest), &manifest, err) < 0)
        return -1;
    *out_description = json_incref(json_object_get(manifest, "description"));
    return 0;
}

int archive_list(struct runtime *runtime, struct buf *out_entries, struct err *err)
{
    OWNED_ARCHIVER *archiver = NULL;
    if (archiver_open(runtime, ARCHIVER_LIST, NULL, FIBER_FOREVER, &archiver, err) < 0)
        return -1;
    while (!out_entries->failed && out_entries->length < LIST_MAX_BYTES) {
        struct span body;
        struct object_entry entry;
        if (archiver_read(archiver, ARCHIVER_OBJECT, &body, err) < 0)
            return -1;
        if (body.length == 0)
            return 0;
        if (object_entry_get(body, &entry) < 0)
            return err_set(err, ERR_INTERNAL, ARCHIVER_PROGRAM " listed a malformed object.");
        buf_append(out_entries, &entry, sizeof(entry));
    }
    return err_set(err, ERR_LIMIT, "There are too many archives to list.");
}
