/*
 * What a daemon reads that another has written: the records of its store, which are also in a
 * cluster's offers; the notes of the shared catalog; and a bundle's manifest.
 */
#include "runtime/cluster/catalog_state.h"
#include "runtime/cluster/shared.h"
#include "runtime/history/history.h"
#include "runtime/oci/foreign.h"
#include "runtime/pool/forecast.h"
#include "runtime/sandbox/layers_bundle.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/peer.h"
#include "tests/fuzz/support/shapes.h"

#define OWNER "uid:0"
#define DIGEST "'sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef'"
#define REQUEST "'AAAAAAAAAAAAAAAAAAAAAA=='"
#define MEMORY "{'name': 'saved-0123456789', 'owner': 'uid:0', 'memory_mb': 64, 'cpus': 1}"
#define MACHINE                                                                                  \
    "{'image': {'digest': " DIGEST ", 'name': 'debian:12', 'origin': 'example.invalid/d'},"      \
    " 'workdir': '/w', 'vm': false, 'docker': false, 'template': {'name': 'web:2', 'user': 'u'," \
    " 'env': {'A': 'b'}, 'services': {'db': {'command': 'c'}, 'app': {'command': 'c',"           \
    " 'after': ['db']}}, 'mcp_servers': {'m': {'command': 'c', 'args': ['a']}}}}"
#define ENTRY                                                                                   \
    "{'id': 'sb-0123456789', 'kind': 'snapshot', 'ready': true, 'owner': 'uid:0', 'name': 'a'," \
    " 'created_ms': 1, 'standing': {}, 'disk_mb': 1, 'version': 1, 'serial': 1, 'env': {},"     \
    " 'created_by': " REQUEST ", 'source': 'sb-0123456789', 'memory': " MEMORY ","              \
    " 'machine': {'vm': true}, 'shared': {'id': 'n1', 'note': 'snapshot.a.1'}}"
#define IMAGE_NOTE(id, number)                                                              \
    "{'version': 1, 'kind': 'image', 'id': '" id "', 'name': 'docker.io/library/a:latest'," \
    " 'number': " number ", 'owner': 'uid:0', 'image': {'digest': " DIGEST ","              \
    " 'layer': {'name': 'layer.n2'}}}"

static const char offer[] =
    "{'record': {'id': 'sb-0123456789', 'owner': 'uid:0', 'name': 'web', 'created_by': " REQUEST ","
    " 'isolation': 'namespace', 'cpus': 0.5, 'memory_mb': 64, 'ttl_minutes': 1, 'labels': {},"
    " 'env': {}, 'standing': {}, 'state': 'archived', 'instance': 1, 'ephemeral': true,"
    " 'volumes': [{'id': 'sb-0123456789', 'path': '/v'}], 'stopped_ms': 1, 'playback': '',"
    " 'archive': {'object': 'sb-0123456789.0123456789abcdef.uid_0.web.paddock', 'size_bytes': 1},"
    " 'vm': {'memory_mb': 64, 'cpus': 1, 'image': " MEMORY "}, 'machine': {'vm': false}},"
    " 'history': {'first_step': 3, 'steps': [[2, 1], [1, 2]], 'checkpoints': [1, 2], 'origin': 1,"
    " 'current': 2, 'rolled_back_by': " REQUEST ", 'base_bytes': 1, 'lender': 'sb-0123456789'}}";

static const char folder[] =
    "{'snapshot.a.1': {'version': 1, 'kind': 'snapshot', 'id': 'n1', 'name': 'a', 'number': 1,"
    " 'files': {'name': 'files.n1'}, 'entry': " ENTRY "}, 'files.n1': 0, 'layer.n2': 0,"
    " 'image.n2': " IMAGE_NOTE("n2", "1") ", 'image.n3': " IMAGE_NOTE("n3", "2") "}";

static const char manifest[] =
    "{'version': 2, 'image': 'host-0123456789abcdef', 'description': {'machine': " MACHINE "}}";

static struct runtime runtime;
static json_t *shared_folder;

/* The linker puts these in the place of the functions of the same names. */
typeof(launcher_call) __wrap_launcher_call;
typeof(store_put) __wrap_store_put;
typeof(store_delete) __wrap_store_delete;
typeof(shared_list) __wrap_shared_list;
typeof(shared_get) __wrap_shared_get;

int __wrap_launcher_call(struct launcher_client *client UNUSED,
                         const struct launcher_request *request UNUSED,
                         struct launcher_reply *out_reply UNUSED, int *out_fd UNUSED,
                         struct err *err UNUSED)
{
    return 0;
}

int __wrap_store_put(struct store *store UNUSED, enum store_table table UNUSED,
                     struct span key UNUSED, struct span value UNUSED, struct err *err UNUSED)
{
    return 0;
}

int __wrap_store_delete(struct store *store UNUSED, enum store_table table UNUSED,
                        struct span key UNUSED, struct err *err UNUSED)
{
    return 0;
}

int __wrap_shared_list(struct runtime *own UNUSED, const char *path UNUSED, json_t **out_names,
                       struct err *err UNUSED)
{
    *out_names = json_keys(shared_folder);
    return 0;
}

int __wrap_shared_get(struct runtime *own UNUSED, const char *path, json_t **out_note,
                      struct err *err)
{
    json_t *note = json_object_get(shared_folder, basename(path));
    *out_note = json_is_object(note) ? json_deep_copy(note) : NULL;
    return *out_note ? 0 : err_set(err, ERR_INTERNAL, "It is damaged.");
}

/* What is taken can be stored, and is then taken again. */
static bool read_offer(struct wire *input)
{
    OWNED_JSON *note = shape_like(offer, input);
    OWNED_SANDBOX *sandbox = NULL;
    OWNED_SANDBOX *again = NULL;
    struct err err;
    if (record_decode(&runtime, json_object_get(note, "record"), &sandbox, &err) < 0 ||
        history_adopt(sandbox, json_object_get(note, "history"), &err) < 0)
        return false;
    OWNED_JSON *stored = record_encode(sandbox);
    FUZZ_REQUIRE(!stored || record_decode(&runtime, stored, &again, &err) == 0);
    return true;
}

/* The second reading follows what has changed since the first. */
static bool read_notes(struct wire *input)
{
    struct catalog_cache cache = {0};
    struct err err;
    bool is_whole = true;
    list_init(&cache.views);
    runtime.catalog->cache = &cache;
    struct view *view = view_of(&runtime, OWNER);
    for (int reading = 0; reading < 2; reading++) {
        shared_folder = shape_like(folder, input);
        is_whole &= view_read(view, &err) == 0 && json_object_size(view->live) == 3;
        json_decref(catalog_list_images(&runtime, OWNER));
        is_whole &= catalog_find_image(&runtime, OWNER, "a") != NULL;
        json_decref(shared_folder);
    }

    json_t *parts[] = {view->listed, view->notes, view->live, view->spent, view->images};
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++)
        json_decref(parts[i]);
    free(view);
    runtime.catalog->cache = NULL;
    return is_whole;
}

static bool read_manifest(struct wire *input)
{
    OWNED_JSON *given = shape_like(manifest, input);
    OWNED_JSON *parsed = NULL;
    OWNED_JSON *machine = NULL;
    OWNED_BUF text = {0};
    struct err err;
    json_append(&text, given);
    if (bundle_parse_manifest(buf_span(&text), &parsed, &err) < 0)
        return false;
    const struct image_asker asker = {OWNER, .policy = &(struct policy){.allows_docker = true}};
    const json_t *foreign = json_object_get(json_object_get(parsed, "description"), "machine");
    if (foreign_machine_adopt(&runtime, &asker, foreign, &machine, &err) < 0)
        return err.code == ERR_DENIED; /* as far as the pull, which the policy forbids */
    FUZZ_REQUIRE(!json_has(machine, "builder") && !json_has(machine, "pull"));
    return true;
}

static bool read_forecast(struct wire *input)
{
    static char *good;
    if (!good) {
        OWNED struct forecast *fresh = forecast_new();
        OWNED_JSON *record = forecast_encode(fresh);
        good = json_dumps(record, JSON_COMPACT);
    }
    OWNED_JSON *given = shape_like(good, input);
    OWNED struct forecast *forecast = forecast_decode(given);
    OWNED_JSON *stored = forecast_encode(forecast);
    FUZZ_REQUIRE(stored);
    return json_equal(stored, given);
}

static void run(void *context)
{
    static bool (*const readers[])(struct wire *) = {read_offer, read_notes, read_manifest,
                                                     read_forecast};
    struct wire *input = context;
    size_t choice = wire_get_u8(input) % ARRAY_LENGTH(readers);
    /* Or the documents above are out of date, and no edit of theirs gets far. */
    bool is_unedited = input->rest.length == 0;
    FUZZ_REQUIRE(readers[choice](input) || !is_unedited);

    list_for_each(struct catalog_entry, entry, &runtime.catalog->entries, link) {
        FUZZ_REQUIRE(entry->holders == 0);
        if (entry->state == ENTRY_READY) {
            OWNED_ENTRY *held = entry_hold(entry);
            held->state = ENTRY_DELETED;
        }
    }
    while (runtime.chores > 0)
        fiber_wait(&runtime.chores_done, FIBER_FOREVER);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct catalog catalog;
    static struct images images;
    if (!runtime.catalog) {
        runtime = (struct runtime){.catalog = &catalog, .images = &images};
        list_init(&catalog.entries);
        list_init(&images.all);
        list_init(&runtime.sandboxes);
        list_init(&runtime.living);
        list_init(&runtime.memory_images);
        fiber_queue_init(&runtime.chores_done);
    }
    struct wire input = wire_of(span_of(data, size));
    peer_run(run, &input);
    return 0;
}
