#include "runtime/sandbox/layers_bundle.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/base/text.h"
#include "runtime/layers/envelope.h"
#include "runtime/sandbox/frozen.h"
#include "runtime/sandbox/layers_link.h"
#include "runtime/sandbox/machine.h"

/* The second adds the machine. One that needs none is written so that an older Paddock reads it. */
#define FORMAT_VERSION_HOST 1
#define FORMAT_VERSION 2
/* For what the limit doesn't count, such as names. */
#define SLACK_BYTES (16 * MIB)
/* For what a sandbox's quota doesn't count, such as a renamed folder of the image. */
#define PACKING_SLACK_BYTES (256 * MIB)

/* An image that has been replaced may be pruned while it is mounted, and then seems to lack files.
 */
struct image_watch {
    struct runtime *runtime;
    json_t *machine;
    struct image_id at_start;
};

static int watch_image(struct image_watch *watch, const json_t *machine, struct err *err)
{
    watch->machine = json_incref((json_t *)machine);
    return machine_image(watch->runtime, machine, &watch->at_start, err);
}

static int check_image_kept(const struct image_watch *watch, struct err *err)
{
    struct image_id now;
    if (machine_image(watch->runtime, watch->machine, &now, err) < 0)
        return -1;
    if (strcmp(now.text, watch->at_start.text) == 0)
        return 0;
    return err_set(err, ERR_UNAVAILABLE, "The image changed meanwhile. Try again.");
}

struct bundle_reader {
    struct image_watch watch;
    struct layers_reader *program;
    struct envelope envelope;
    struct buf own; /* the head, and later the tail */
    bool has_begun;
    char hash[BUNDLE_HASH_TEXT_SIZE];
};

void bundle_reader_close(struct bundle_reader **place)
{
    OWNED struct bundle_reader *reader = TAKE(*place);
    if (!reader)
        return;
    layers_reader_close(&reader->program);
    envelope_free(&reader->envelope);
    json_decref(reader->watch.machine);
    buf_free(&reader->own);
}

/* Only what a writer will take: the caller may delete the files on the strength of this bundle. */
static int put_manifest(struct bundle_reader *reader, const json_t *description, struct err *err)
{
    json_t *machine = reader->watch.machine;
    bool has_machine = json_object_size(machine) > 0;
    OWNED_JSON *whole = json_copy((json_t *)description);
    if (has_machine && json_object_set(whole, "machine", machine) < 0)
        return err_no_memory(err);
    OWNED_JSON *manifest =
        json_pack("{s:i, s:s, s:O}", "version", has_machine ? FORMAT_VERSION : FORMAT_VERSION_HOST,
                  "image", reader->watch.at_start.text, "description", whole);
    OWNED_JSON *parsed = NULL;
    OWNED_BUF text = {0};
    json_append(&text, manifest);
    if (!manifest || text.failed)
        return err_no_memory(err);
    if (json_parse(buf_span(&text), &parsed, err) < 0)
        return err_wrap(err, "the bundle's description");
    return envelope_put_head(&reader->envelope, buf_span(&text), &reader->own, err);
}

int bundle_reader_open(struct runtime *runtime, const struct frozen_id *tree, const json_t *machine,
                       uint64_t disk_bytes, const json_t *description,
                       struct bundle_reader **out_reader, struct err *err)
{
    OWNED_BUNDLE_READER *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return err_no_memory(err);
    reader->watch.runtime = runtime;
    if (watch_image(&reader->watch, machine, err) < 0)
        return -1;

    const struct launcher_request order = {.op = LAUNCHER_LAYERS,
                                           .sandbox = tree->holder,
                                           .serial = tree->serial,
                                           .other = {tree->holder, FROZEN_EMPTY},
                                           .image_count = 1,
                                           .images = {reader->watch.at_start}};
    const struct layers_request request = {.operation = LAYERS_PACK,
                                           .flags = LAYERS_EXACT,
                                           .max_bytes = disk_bytes + PACKING_SLACK_BYTES};
    if (put_manifest(reader, description, err) < 0 ||
        layers_link_start(runtime, LANE_BUNDLES, &order, &request, &reader->program, err) < 0)
        return -1;
    *out_reader = TAKE(reader);
    return 0;
}

int bundle_read(struct bundle_reader *reader, int64_t deadline_ms, struct span *out_piece,
                struct err *err)
{
    if (!reader->has_begun) {
        reader->has_begun = true;
        *out_piece = buf_span(&reader->own);
        return 0;
    }
    buf_free(&reader->own);
    if (!reader->program->has_ended) {
        struct wire body;
        reader->program->deadline_ms = deadline_ms;
        if (layers_link_receive(reader->program, LAYERS_DATA, &body, err) < 0)
            return -1;
        if (body.rest.length > 0) {
            envelope_add(&reader->envelope, body.rest);
            *out_piece = body.rest;
            return 0;
        }
        if (check_image_kept(&reader->watch, err) < 0 ||
            envelope_put_tail(&reader->envelope, &reader->own, err) < 0)
            return -1;
        text_encode_hex(reader->hash, span_of(reader->envelope.hash, ENVELOPE_HASH_BYTES));
    }
    *out_piece = buf_span(&reader->own);
    return 0;
}

const char *bundle_reader_hash(const struct bundle_reader *reader)
{
    return reader->hash;
}

uint64_t bundle_reader_size_bytes(const struct bundle_reader *reader)
{
    return reader->program->end.size_bytes;
}

struct bundle_writer {
    struct image_watch watch;
    struct layers_reader *program; /* once the manifest has come */
    struct envelope envelope;
    struct bundle_target target;
    json_t *manifest;
    uint64_t taken_bytes;
    /* The program's failure may come from damage, which only the hash can tell. So it is kept. */
    bool has_failed;
    struct err failure;
};

void bundle_writer_close(struct bundle_writer **place)
{
    OWNED struct bundle_writer *writer = TAKE(*place);
    if (!writer)
        return;
    if (writer->program && layers_link_await_exit(writer->program, &writer->failure) < 0)
        log_line("%s", writer->failure.message);
    layers_reader_close(&writer->program);
    envelope_free(&writer->envelope);
    json_decref(writer->manifest);
    json_decref(writer->watch.machine);
}

int bundle_writer_open(struct runtime *runtime, const struct bundle_target *target,
                       struct bundle_writer **out_writer, struct err *err)
{
    OWNED_BUNDLE_WRITER *writer = calloc(1, sizeof(*writer));
    if (!writer)
        return err_no_memory(err);
    writer->watch.runtime = runtime;
    writer->target = *target;
    if (frozen_thaw(runtime, &(struct frozen_id){target->holder, FROZEN_EMPTY}, err) < 0)
        return -1;
    *out_writer = TAKE(writer);
    return 0;
}

int bundle_parse_manifest(struct span text, json_t **out_manifest, struct err *err)
{
    struct image_id image;
    OWNED_JSON *manifest = NULL;
    bool is_json = json_parse(text, &manifest, err) == 0;
    int64_t version = json_get_integer(manifest, "version");
    if (version > FORMAT_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "The bundle has format %" PRId64 ", from a newer Paddock. This one reads "
                       "format %d. Upgrade Paddock.",
                       version, FORMAT_VERSION);
    if (!is_json || version < FORMAT_VERSION_HOST ||
        image_id_parse(json_get_string(manifest, "image") ?: "", &image) < 0 ||
        !json_is_object(json_object_get(manifest, "description")))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The bundle is damaged: its manifest can't be read. Use an intact copy.");
    *out_manifest = TAKE(manifest);
    return 0;
}

static int start_unpacking(struct bundle_writer *writer, struct err *err)
{
    const struct bundle_target *target = &writer->target;
    struct runtime *runtime = writer->watch.runtime;
    const json_t *machine = NULL;
    if (bundle_parse_manifest(buf_span(&writer->envelope.manifest), &writer->manifest, err) < 0 ||
        target->choose(target->context,
                       json_object_get(json_object_get(writer->manifest, "description"), "machine"),
                       &machine, err) < 0 ||
        watch_image(&writer->watch, machine, err) < 0)
        return -1;

    bool nests = machine_nests(machine);
    const struct launcher_request order = {
        .op = LAUNCHER_LAYERS,
        .flag = nests ? LAYERS_ACCESS_WRITE_CONTAINERS : LAYERS_ACCESS_WRITE,
        .sandbox = target->holder,
        .other = {target->holder, FROZEN_EMPTY},
        .image_count = 1,
        .images = {writer->watch.at_start},
    };
    const struct layers_request request = {
        .operation = LAYERS_UNPACK,
        .flags = (runtime->facts.rootless ? LAYERS_USERXATTR : 0) |
                 (target->may_skip ? LAYERS_SKIP_HOSTS : 0) | (nests ? LAYERS_CONTAINERS : 0),
        .max_bytes = target->limit_bytes,
    };
    return layers_link_start(runtime, LANE_BUNDLES, &order, &request, &writer->program, err);
}

static void take_answer(struct bundle_writer *writer, int64_t deadline_ms)
{
    struct wire body;
    writer->program->deadline_ms = deadline_ms;
    writer->has_failed =
        layers_link_receive(writer->program, LAYERS_END, &body, &writer->failure) < 0;
}

static int forward(struct bundle_writer *writer, struct span layer, int64_t deadline_ms,
                   struct err *err)
{
    if (writer->has_failed || socket_write_all(writer->program->socket, layer, deadline_ms) == 0)
        return 0;
    if (errno != EPIPE && errno != ECONNRESET)
        return err_from_errno(err, "pass the files to " LAYERS_PROGRAM);
    take_answer(writer, deadline_ms);
    if (!writer->has_failed)
        return layers_link_garbled(err);
    *err = writer->failure;
    return writer->failure.code == ERR_LIMIT ? -1 : 0;
}

int bundle_write(struct bundle_writer *writer, struct span bytes, int64_t deadline_ms,
                 struct err *err)
{
    writer->taken_bytes += bytes.length;
    if (writer->taken_bytes > SLACK_BYTES &&
        (writer->taken_bytes - SLACK_BYTES) / 2 > writer->target.limit_bytes)
        return err_set(err, ERR_LIMIT,
                       "The bundle is far larger than the %" PRIu64 " MB of disk_mb.",
                       writer->target.limit_bytes / MIB);

    for (size_t at = 0; at < bytes.length; at += LAYERS_PACKET_MAX) {
        struct span layer;
        if (envelope_take(&writer->envelope, span_slice(bytes, at, LAYERS_PACKET_MAX), &layer,
                          err) < 0)
            return -1;
        if (writer->envelope.has_manifest && !writer->manifest) {
            /* A pull doesn't count against the time for this piece. */
            int64_t left_ms = deadline_ms - clock_monotonic_ms();
            if (start_unpacking(writer, err) < 0)
                return -1;
            deadline_ms = clock_monotonic_ms() + MIN(left_ms, INT32_MAX);
        }
        if (writer->program && forward(writer, layer, deadline_ms, err) < 0)
            return -1;
    }
    return 0;
}

void bundle_result_free(struct bundle_result *result)
{
    json_decref(result->description);
    json_decref(result->warnings);
    *result = (struct bundle_result){0};
}

static json_t *list_warnings(const struct bundle_writer *writer)
{
    const struct layers_end *end = &writer->program->end;
    OWNED_JSON *warnings = json_array();
    int result = 0;
    if (machine_is_host(writer->watch.machine) &&
        strcmp(json_get_string(writer->manifest, "image"), writer->watch.at_start.text) != 0)
        result |= json_array_append_new(
            warnings,
            json_string("The files were saved by another Paddock, or on another host image. "
                        "If the host is another or was upgraded, the programs and libraries below "
                        "them may differ."));
    if (end->lost_owners > 0)
        result |= json_array_append_new(
            warnings,
            json_sprintf("Some files (%" PRIu64 ") now belong to root, since sandboxes here lack "
                         "their owners' ids. See `paddock doctor`.",
                         end->lost_owners));
    if (end->lost_attributes > 0)
        result |= json_array_append_new(
            warnings,
            json_sprintf("Some extended attributes (%" PRIu64
                         ") were left out, since they are an overlay's own, or can't be set here.",
                         end->lost_attributes));
    return result < 0 ? NULL : TAKE(warnings);
}

int bundle_finish(struct bundle_writer *writer, int64_t deadline_ms, struct bundle_result *out,
                  struct err *err)
{
    if (envelope_verify(&writer->envelope, err) < 0)
        return -1;
    shutdown(socket_fd(writer->program->socket), SHUT_WR);
    if (!writer->has_failed)
        take_answer(writer, deadline_ms);
    if (writer->has_failed) {
        *err = writer->failure;
        return -1;
    }
    if (layers_link_await_exit(writer->program, err) < 0 ||
        check_image_kept(&writer->watch, err) < 0)
        return -1;

    json_t *warnings = list_warnings(writer);
    if (!warnings)
        return err_no_memory(err);
    *out = (struct bundle_result){
        .description = json_incref(json_object_get(writer->manifest, "description")),
        .warnings = warnings,
        .skipped = writer->program->end.lost_entries,
        .size_bytes = MIN(writer->program->end.size_bytes, writer->target.limit_bytes)};
    text_encode_hex(out->hash, span_of(writer->envelope.hash, ENVELOPE_HASH_BYTES));
    return 0;
}
