#include "runtime/sandbox/layers_client.h"

#include <errno.h>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/layers/protocol.h"
#include "runtime/loop/socket.h"

#define LISTED_PATHS_MAX_BYTES (4 * MIB)
#define CANCEL_CHECK_MS 250

/* A download lasts as long as its client likes, so downloads can't take the others' places. */
enum lane {
    LANE_CALLS,
    LANE_DOWNLOADS,
    LANE_COUNT
};
#define LANE_WIDTH 4

static struct lane_state {
    unsigned running;
    struct fiber_queue freed;
} lanes[LANE_COUNT] = {
    {.freed = {{&lanes[0].freed.waiting, &lanes[0].freed.waiting}}},
    {.freed = {{&lanes[1].freed.waiting, &lanes[1].freed.waiting}}},
};

struct layers_reader {
    struct lane_state *lane;
    struct socket *socket;
    int64_t deadline_ms;
    bool has_ended;
    struct layers_end end;
    uint8_t packet[LAYERS_PACKET_MAX];
};

void layers_reader_close(struct layers_reader **place)
{
    OWNED struct layers_reader *reader = TAKE(*place);
    if (!reader)
        return;
    socket_close(&reader->socket);
    if (reader->lane) {
        reader->lane->running--;
        fiber_wake_all(&reader->lane->freed);
    }
}

static int garbled(struct err *err)
{
    return err_set(err, ERR_INTERNAL, LAYERS_PROGRAM " gave a malformed answer.");
}

static int cancelled(struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE, "The call was cancelled.");
}

static int take_turn(struct layers_reader *reader, struct lane_state *lane, struct err *err)
{
    while (lane->running >= LANE_WIDTH) {
        if (fiber_wait_cancellable(&lane->freed, reader->deadline_ms))
            continue;
        return fiber_is_cancelled()
                   ? cancelled(err)
                   : err_set(err, ERR_UNAVAILABLE,
                             "Too many comparisons of files are under way. Try again later.");
    }
    lane->running++;
    reader->lane = lane;
    return 0;
}

static int start(struct runtime *runtime, const struct frozen_id *before,
                 const struct frozen_id *after, const struct image_id *image,
                 struct layers_request request, struct layers_reader **out_reader, struct err *err)
{
    OWNED_READER *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return err_no_memory(err);
    reader->deadline_ms = clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS;
    bool has_one_holder = strcmp(before->holder.text, after->holder.text) == 0;
    reader->has_ended =
        before->serial == after->serial && (has_one_holder || after->serial == FROZEN_EMPTY);
    if (reader->has_ended) {
        reader->end.has_digest = true;
        *out_reader = TAKE(reader);
        return 0;
    }

    const struct launcher_request order = {.op = LAUNCHER_LAYERS,
                                           .sandbox = after->holder,
                                           .serial = after->serial,
                                           .other = *before,
                                           .image_count = 1,
                                           .images = {*image}};
    int fd;
    if (take_turn(reader, &lanes[request.flags & LAYERS_BINARY ? LANE_DOWNLOADS : LANE_CALLS],
                  err) < 0 ||
        launcher_call(runtime->launcher, &order, NULL, &fd, err) < 0 ||
        socket_new(fd, &reader->socket, err) < 0)
        return -1;

    OWNED_BUF packet = {0};
    request.flags |= has_one_holder ? LAYERS_ONE_HOLDER : 0;
    layers_request_put(&packet, &request);
    if (packet.failed)
        return err_no_memory(err);
    if (socket_write_all(reader->socket, buf_span(&packet), reader->deadline_ms) < 0)
        return err_from_errno(err, "ask " LAYERS_PROGRAM);
    *out_reader = TAKE(reader);
    return 0;
}

static ssize_t read_packet(struct layers_reader *reader, struct err *err)
{
    while (clock_monotonic_ms() < reader->deadline_ms) {
        if (fiber_is_cancelled())
            return cancelled(err);
        ssize_t length = socket_read(reader->socket, reader->packet, sizeof(reader->packet),
                                     clock_monotonic_ms() + CANCEL_CHECK_MS);
        if (length > 0)
            return length;
        if (length == 0 || errno != ETIMEDOUT)
            return err_set(err, ERR_UNAVAILABLE,
                           LAYERS_PROGRAM " ended without an answer. It may have run out of "
                                          "memory or time: name a narrower \"path\".");
    }
    return err_set(err, ERR_LIMIT, "Comparing the files takes too long. Name a narrower \"path\".");
}

static int take_error(struct wire *wire, struct err *err)
{
    OWNED_BUF message = {0};
    wire_get_err(wire, err);
    text_append_printable(&message, span_of_string(err->message));
    return err_set(err, err->code, "%s", buf_string(&message));
}

/* The body of the next packet, which is never empty; or an empty one at the end. */
static int receive(struct layers_reader *reader, enum layers_packet wanted, struct wire *out_body,
                   struct err *err)
{
    *out_body = wire_of(span_of("", 0));
    if (reader->has_ended)
        return 0;
    ssize_t length = read_packet(reader, err);
    if (length < 0)
        return -1;

    struct wire wire = wire_of(span_of(reader->packet, (size_t)length));
    uint8_t type = wire_get_u8(&wire);
    if (type == LAYERS_ERROR)
        return take_error(&wire, err);
    if (type == LAYERS_END) {
        reader->has_ended = true;
        return layers_end_get(&wire, &reader->end) < 0 ? garbled(err) : 0;
    }
    *out_body = wire;
    return type == wanted && wire.rest.length > 0 ? 0 : garbled(err);
}

void layers_changes_free(struct layers_changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        free(changes->items[i].path);
    free(changes->items);
    *changes = (struct layers_changes){0};
}

static int collect(struct layers_reader *reader, size_t max_changes, struct layers_changes *changes,
                   struct err *err)
{
    size_t received = 0;
    size_t path_bytes = 0;
    for (struct wire body; !reader->has_ended;) {
        if (receive(reader, LAYERS_CHANGES, &body, err) < 0)
            return -1;
        while (body.rest.length > 0) {
            struct change change;
            if (layers_change_get(&body, &change) < 0 || received++ == max_changes ||
                (changes->count > 0 &&
                 layers_path_compare(changes->items[changes->count - 1].path, change.path) >= 0))
                return garbled(err);
            path_bytes += strlen(change.path);
            if (path_bytes > LISTED_PATHS_MAX_BYTES)
                continue;
            change.path = strdup(change.path);
            if (!change.path)
                return err_no_memory(err);
            changes->items[changes->count++] = change;
        }
    }
    return reader->end.total < received ? garbled(err) : 0;
}

int layers_changes(struct runtime *runtime, const struct frozen_id *before,
                   const struct frozen_id *after, const struct image_id *image,
                   const struct layers_options *options, struct layers_changes *out,
                   struct err *err)
{
    OWNED_BUF path = {0};
    layers_path_clean(&path, "", options->path ?: "");
    const struct layers_request request = {
        .operation = LAYERS_LIST,
        .flags = (options->hashes ? LAYERS_HASHES : 0) | (options->digest ? LAYERS_DIGEST : 0),
        .path = buf_string(&path),
        .except = options->except,
        .max_changes = (uint32_t)MIN(options->max_changes, LAYERS_LIST_MAX),
        .hash_max_bytes = options->hash_max_bytes ?: UINT64_MAX,
    };
    OWNED_READER *reader = NULL;
    OWNED_CHANGES changes = {.items = calloc(request.max_changes + 1, sizeof(struct change))};
    if (!changes.items || path.failed)
        return err_no_memory(err);
    if (start(runtime, before, after, image, request, &reader, err) < 0 ||
        collect(reader, request.max_changes, &changes, err) < 0)
        return -1;

    changes.total = reader->end.total;
    changes.is_partial = reader->end.is_partial;
    changes.has_digest = options->digest && reader->end.has_digest;
    memcpy(changes.digest, reader->end.digest, sizeof(changes.digest));
    *out = changes;
    changes = (struct layers_changes){0};
    return 0;
}

int layers_patch_open(struct runtime *runtime, const struct frozen_id *before,
                      const struct frozen_id *after, const struct image_id *image,
                      const struct layers_patch_options *options, struct layers_reader **out_reader,
                      struct err *err)
{
    const struct layers_request request = {.operation = LAYERS_PATCH,
                                           .flags = options->is_whole ? LAYERS_BINARY : 0,
                                           .path = options->path,
                                           .base = options->base};
    return start(runtime, before, after, image, request, out_reader, err);
}

int layers_patch_read(struct layers_reader *reader, int64_t deadline_ms, struct span *out_piece,
                      struct err *err)
{
    struct wire body;
    reader->deadline_ms = deadline_ms;
    if (receive(reader, LAYERS_DATA, &body, err) < 0)
        return -1;
    *out_piece = body.rest;
    return 0;
}
