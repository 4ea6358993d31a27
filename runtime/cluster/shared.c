#include "runtime/cluster/shared.h"

#include <nettle/sha2.h>
#include <stdio.h>

#include "runtime/archive/archive.h"
#include "runtime/archive/client.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"

#define NOTE_VERSION 1
#define NOTE_WAIT_MS 5000
#define LIST_WAIT_MS 15000
#define LIST_MAX_NAMES 1000000
/* Each request is a process. */
#define REQUESTS_MAX 16
#define TURN_WAIT_MS 20000
#define DOWN_MS 5000

struct shared {
    unsigned requests;
    struct fiber_queue turns;
    unsigned outages;   /* how many requests have found it out of reach */
    struct err outage;  /* what the latest said */
    int64_t up_from_ms; /* until then it counts as down */
    bool is_checked;
    struct fiber_lock check_lock;
};

struct request {
    enum archiver_packet kind;
    const char *path;
    const json_t *note; /* for the kinds that take one; may be NULL */
    struct buf answer;
    json_t *names; /* in place of `answer` */
};

static void request_free(struct request *request)
{
    buf_free(&request->answer);
    json_decref(request->names);
}
#define OWNED_REQUEST CLEANUP(request_free) struct request

int shared_start(struct runtime *runtime, struct err *err)
{
    runtime->shared = calloc(1, sizeof(*runtime->shared));
    if (!runtime->shared)
        return err_no_memory(err);
    fiber_queue_init(&runtime->shared->turns);
    fiber_lock_init(&runtime->shared->check_lock);
    return 0;
}

bool shared_is_down(const struct runtime *runtime)
{
    return clock_monotonic_ms() < runtime->shared->up_from_ms;
}

/* With sorted keys, so that equal notes are equal bytes. */
static int send_note(struct archiver *archiver, const json_t *note, struct err *err)
{
    OWNED char *text = note ? json_dumps(note, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    if (note && !text)
        return err_no_memory(err);
    if (span_of_string(text).length > ARCHIVER_NOTE_MAX_BYTES)
        return err_set(err, ERR_LIMIT, "A note for the shared place is too large.");
    return archiver_write(archiver, span_of_string(text), err) ?: archiver_end_input(archiver, err);
}

static bool take_piece(struct request *request, struct span piece)
{
    if (request->names)
        return object_part_is_sound(piece) && json_array_size(request->names) < LIST_MAX_NAMES &&
               json_array_append_new(request->names, json_from_bytes(piece)) == 0;
    buf_append_span(&request->answer, piece);
    return !request->answer.failed && request->answer.length <= ARCHIVER_NOTE_MAX_BYTES;
}

static int exchange(struct runtime *runtime, struct request *request, struct err *err)
{
    OWNED_ARCHIVER *archiver = NULL;
    int64_t deadline_ms = clock_monotonic_ms() + (request->names ? LIST_WAIT_MS : NOTE_WAIT_MS);
    if (archiver_open_path(runtime, request->kind, request->path, deadline_ms, &archiver, err) < 0)
        return -1;
    if (request->kind >= ARCHIVER_NOTE_PUT && send_note(archiver, request->note, err) < 0)
        return -1;

    enum archiver_packet wanted = request->names ? ARCHIVER_OBJECT : ARCHIVER_DATA;
    for (struct span piece; archiver_read(archiver, wanted, &piece, err) == 0;) {
        if (piece.length == 0)
            return 0;
        if (!take_piece(request, piece))
            return err_set(err, ERR_LIMIT, "%s in the shared place is too large.", request->path);
    }
    return -1;
}

/* Those that wait share the fate of one that finds it down, so a queue makes nobody wait longer. */
static int await_turn(struct shared *shared, struct err *err)
{
    unsigned outages = shared->outages;
    int64_t deadline_ms = clock_monotonic_ms() + TURN_WAIT_MS;
    while (shared->requests >= REQUESTS_MAX) {
        if (!fiber_wait(&shared->turns, deadline_ms))
            return err_set_retry(err, ERR_UNAVAILABLE, 5,
                                 "Too many requests wait for the shared place.");
        if (shared->outages != outages) {
            *err = shared->outage;
            return -1;
        }
    }
    return 0;
}

static int perform(struct runtime *runtime, struct request *request, struct err *err)
{
    struct shared *shared = runtime->shared;
    if (await_turn(shared, err) < 0)
        return -1;
    shared->requests++;
    int result = exchange(runtime, request, err);
    shared->requests--;

    if (result == 0 || err->code != ERR_UNAVAILABLE) {
        shared->up_from_ms = 0;
        fiber_wake_one(&shared->turns);
        return result;
    }
    err->retry_after_seconds = DOWN_MS / 1000;
    shared->outages++;
    shared->outage = *err;
    shared->up_from_ms = clock_monotonic_ms() + DOWN_MS;
    fiber_wake_all(&shared->turns);
    return -1;
}

static int parse_note(const struct request *request, json_t **out_note, struct err *err)
{
    OWNED_JSON *note = NULL;
    if (json_parse(buf_span(&request->answer), &note, err) < 0 || !json_is_object(note))
        return err_set(err, ERR_INTERNAL, "%s in the shared place is damaged.", request->path);
    *out_note = TAKE(note);
    return 0;
}

int shared_get(struct runtime *runtime, const char *path, json_t **out_note, struct err *err)
{
    OWNED_REQUEST request = {.kind = ARCHIVER_NOTE_GET, .path = path};
    struct err failure; /* `err` may hold an earlier one, which the caller has yet to report */
    *out_note = NULL;
    if (perform(runtime, &request, &failure) == 0)
        return parse_note(&request, out_note, err);
    if (failure.code == ERR_NOT_FOUND)
        return 0;
    *err = failure;
    return -1;
}

int shared_put(struct runtime *runtime, const char *path, const json_t *note, struct err *err)
{
    OWNED_REQUEST request = {.kind = ARCHIVER_NOTE_PUT, .path = path, .note = note};
    return note ? perform(runtime, &request, err) : err_no_memory(err);
}

static int create(struct runtime *runtime, const char *path, const json_t *note,
                  json_t **out_holder, struct err *err)
{
    OWNED_REQUEST request = {.kind = ARCHIVER_NOTE_CREATE, .path = path, .note = note};
    *out_holder = NULL;
    if (!note)
        return err_no_memory(err);
    if (perform(runtime, &request, err) < 0)
        return -1;
    return request.answer.length > 0 ? parse_note(&request, out_holder, err) : 0;
}

static int try_two_creations(struct runtime *runtime, const char *path, struct err *err)
{
    OWNED_JSON *first = json_pack("{s:i, s:i}", "version", NOTE_VERSION, "try", 1);
    OWNED_JSON *second = json_pack("{s:i, s:i}", "version", NOTE_VERSION, "try", 2);
    OWNED_JSON *nobody = NULL;
    OWNED_JSON *holder = NULL;
    if (create(runtime, path, first, &nobody, err) < 0 ||
        create(runtime, path, second, &holder, err) < 0)
        return -1;
    return !nobody && json_equal(holder, first)
               ? 0
               : err_set(err, ERR_UNSUPPORTED, "It ignores If-None-Match.");
}

/* Some servers accept the header and overwrite all the same. */
int shared_check(struct runtime *runtime, struct err *err)
{
    char path[sizeof("checks/") + sizeof(struct sandbox_id)];
    snprintf(path, sizeof(path), "checks/%s", sandbox_id_new().text);
    int result = try_two_creations(runtime, path, err);

    struct err ignored;
    if (result == 0)
        result = shared_delete_note(runtime, path, NULL, err);
    else if (err->code != ERR_UNAVAILABLE)
        shared_delete_note(runtime, path, NULL, &ignored);
    if (result == 0 || err->code == ERR_UNSUPPORTED)
        runtime->shared->is_checked = result == 0;
    if (result < 0 && err->code == ERR_UNSUPPORTED)
        return err_wrap(err,
                        "Runners can't share %s, and so have no names and no drain. The operator "
                        "must choose a server with conditional writes",
                        archive_place(runtime).text);
    return result;
}

static int check_once(struct runtime *runtime, struct err *err)
{
    struct shared *shared = runtime->shared;
    unsigned outages = shared->outages;
    int result = 0;
    fiber_lock(&shared->check_lock, FIBER_FOREVER);
    if (!shared->is_checked && shared->outages != outages) {
        *err = shared->outage;
        result = -1;
    } else if (!shared->is_checked) {
        result = shared_check(runtime, err);
    }
    fiber_unlock(&shared->check_lock);
    return result;
}

int shared_check_lately(struct runtime *runtime, struct err *err)
{
    if (!shared_is_down(runtime))
        return runtime->shared->up_from_ms != 0 ? shared_check(runtime, err)
                                                : check_once(runtime, err);
    *err = runtime->shared->outage;
    return -1;
}

int shared_create(struct runtime *runtime, const char *path, const json_t *note,
                  json_t **out_holder, struct err *err)
{
    *out_holder = NULL;
    return check_once(runtime, err) ?: create(runtime, path, note, out_holder, err);
}

int shared_delete_note(struct runtime *runtime, const char *path, const json_t *only,
                       struct err *err)
{
    OWNED_REQUEST request = {.kind = ARCHIVER_NOTE_DELETE, .path = path, .note = only};
    return perform(runtime, &request, err);
}

int shared_delete(struct runtime *runtime, const char *path, struct err *err)
{
    OWNED_REQUEST request = {.kind = ARCHIVER_DELETE, .path = path};
    return perform(runtime, &request, err);
}

int shared_list(struct runtime *runtime, const char *folder, json_t **out_names, struct err *err)
{
    OWNED_BUF path = {0};
    buf_printf(&path, "%s/", folder);
    OWNED_REQUEST request = {
        .kind = ARCHIVER_NAMES, .path = buf_string(&path), .names = json_array()};
    if (path.failed || !request.names)
        return err_no_memory(err);
    if (perform(runtime, &request, err) < 0)
        return -1;
    *out_names = TAKE(request.names);
    return 0;
}

struct shared_part shared_part(const char *text)
{
    struct shared_part part;
    struct sha256_ctx context;
    uint8_t digest[sizeof(part.text) / 2];
    sha256_init(&context);
    sha256_update(&context, strlen(text), (const uint8_t *)text);
    sha256_digest(&context, sizeof(digest), digest);
    text_encode_hex(part.text, span_of(digest, sizeof(digest)));
    return part;
}
