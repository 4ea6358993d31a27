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

#define FORMAT_VERSION 1
/* For what the limit doesn't count, such as names. */
#define SLACK_BYTES (16 * MIB)
/* For what a sandbox's quota doesn't count, such as a renamed folder of the image. */
#define PACKING_SLACK_BYTES (256 * MIB)

/* An image that has been replaced may be pruned while it is mounted, and then seems to lack files.
 */
struct image_watch {
    const struct runtime *runtime;
    struct image_id at_start;
};

static int check_image_kept(const struct image_watch *watch, struct err *err)
{
    if (strcmp(watch->runtime->image.text, watch->at_start.text) == 0)
        return 0;
    return err_set(err, ERR_UNAVAILABLE, "The host image changed meanwhile. Try again.");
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
    buf_free(&reader->own);
}

/* Only what a writer will take: the caller may delete the files on the strength of this bundle. */
static int put_manifest(struct bundle_reader *reader, const struct image_id *image,
                        const json_t *description, struct err *err)
{
    OWNED_JSON *manifest = json_pack("{s:i, s:s, s:O}", "version", FORMAT_VERSION, "image",
                                     image->text, "description", (json_t *)description);
    OWNED_JSON *parsed = NULL;
    OWNED_BUF text = {0};
    json_append(&text, manifest);
    if (!manifest || text.failed)
        return err_no_memory(err);
    if (json_parse(buf_span(&text), &parsed, err) < 0)
        return err_wrap(err, "the bundle's description");
    return envelope_put_head(&reader->envelope, buf_span(&text), &reader->own, err);
}

int bundle_reader_open(struct runtime *runtime, const struct frozen_id *tree,
                       const struct image_id *image, uint64_t disk_bytes, const json_t *description,
                       struct bundle_reader **out_reader, struct err *err)
{
    const struct launcher_request order = {.op = LAUNCHER_LAYERS,
                                           .sandbox = tree->holder,
                                           .serial = tree->serial,
                                           .other = {tree->holder, FROZEN_EMPTY},
                                           .image_count = 1,
                                           .images = {*image}};
    const struct layers_request request = {.operation = LAYERS_PACK,
                                           .flags = LAYERS_EXACT,
                                           .max_bytes = disk_bytes + PACKING_SLACK_BYTES};
    OWNED_BUNDLE_READER *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return err_no_memory(err);
    reader->watch = (struct image_watch){runtime, *image};
    if (put_manifest(reader, image, description, err) < 0 ||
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
    struct layers_reader *program;
    struct envelope envelope;
    struct image_id image;
    json_t *manifest;
    uint64_t limit_bytes;
    uint64_t taken_bytes;
    /* The program's failure may come from damage, which only the hash can tell. So it is kept. */
    bool has_failed;
    struct err failure;
};

/* The connection ends only once the program and its mounts are gone. */
static int await_exit(struct layers_reader *program, struct err *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS;
    shutdown(socket_fd(program->socket), SHUT_WR);
    for (ssize_t length = 1; length != 0;) {
        length = socket_read(program->socket, program->packet, LAYERS_PACKET_MAX, deadline_ms);
        if ((length < 0 && errno != ECONNRESET) || clock_monotonic_ms() >= deadline_ms)
            return err_set(err, ERR_UNAVAILABLE, LAYERS_PROGRAM " doesn't end.");
    }
    return 0;
}

void bundle_writer_close(struct bundle_writer **place)
{
    OWNED struct bundle_writer *writer = TAKE(*place);
    if (!writer)
        return;
    if (writer->program && await_exit(writer->program, &writer->failure) < 0)
        log_line("%s", writer->failure.message);
    layers_reader_close(&writer->program);
    envelope_free(&writer->envelope);
    json_decref(writer->manifest);
}

int bundle_writer_open(struct runtime *runtime, const struct sandbox_id *holder,
                       const struct image_id *image, uint64_t limit_bytes, bool may_skip,
                       struct bundle_writer **out_writer, struct err *err)
{
    const struct frozen_id empty = {*holder, FROZEN_EMPTY};
    const struct launcher_request order = {.op = LAUNCHER_LAYERS,
                                           .flag = true,
                                           .sandbox = *holder,
                                           .other = empty,
                                           .image_count = 1,
                                           .images = {*image}};
    const struct layers_request request = {.operation = LAYERS_UNPACK,
                                           .flags =
                                               (runtime->facts.rootless ? LAYERS_USERXATTR : 0) |
                                               (may_skip ? LAYERS_SKIP_HOSTS : 0),
                                           .max_bytes = limit_bytes};
    OWNED_BUNDLE_WRITER *writer = calloc(1, sizeof(*writer));
    if (!writer)
        return err_no_memory(err);
    writer->watch = (struct image_watch){runtime, *image};
    writer->image = *image;
    writer->limit_bytes = limit_bytes;
    if (frozen_thaw(runtime, &empty, err) < 0 ||
        layers_link_start(runtime, LANE_BUNDLES, &order, &request, &writer->program, err) < 0)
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
                       "The bundle has format %" PRId64 ", and this Paddock reads format %d. "
                       "Upgrade Paddock.",
                       version, FORMAT_VERSION);
    if (!is_json || version != FORMAT_VERSION ||
        image_id_parse(json_get_string(manifest, "image") ?: "", &image) < 0 ||
        !json_is_object(json_object_get(manifest, "description")))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The bundle is damaged: its manifest can't be read. Use an intact copy.");
    *out_manifest = TAKE(manifest);
    return 0;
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
        (writer->taken_bytes - SLACK_BYTES) / 2 > writer->limit_bytes)
        return err_set(err, ERR_LIMIT,
                       "The bundle is far larger than the %" PRIu64 " MB of disk_mb.",
                       writer->limit_bytes / MIB);

    for (size_t at = 0; at < bytes.length; at += LAYERS_PACKET_MAX) {
        struct span layer;
        if (envelope_take(&writer->envelope, span_slice(bytes, at, LAYERS_PACKET_MAX), &layer,
                          err) < 0 ||
            (writer->envelope.has_manifest && !writer->manifest &&
             bundle_parse_manifest(buf_span(&writer->envelope.manifest), &writer->manifest, err) <
                 0) ||
            forward(writer, layer, deadline_ms, err) < 0)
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
    if (strcmp(json_get_string(writer->manifest, "image"), writer->image.text) != 0)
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
    if (await_exit(writer->program, err) < 0 || check_image_kept(&writer->watch, err) < 0)
        return -1;

    json_t *warnings = list_warnings(writer);
    if (!warnings)
        return err_no_memory(err);
    *out = (struct bundle_result){
        .description = json_incref(json_object_get(writer->manifest, "description")),
        .warnings = warnings,
        .skipped = writer->program->end.lost_entries,
        .size_bytes = MIN(writer->program->end.size_bytes, writer->limit_bytes)};
    text_encode_hex(out->hash, span_of(writer->envelope.hash, ENVELOPE_HASH_BYTES));
    return 0;
}
