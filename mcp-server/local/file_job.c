/* Files and folders, up and down. */
#include <inttypes.h>

#include "mcp-server/local/file_carrier.h"
#include "runtime/base/clock.h"

/* Measuring the disk may be a walk of all files. Up to this size, finding out is quicker. */
#define UNMEASURED_BYTES (16 * MIB)

/* Accepts the client once the job has begun. */
static int begin(struct carrier *carrier, struct files_request request, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    struct files_stat_reply stat;
    if (carrier_begin(carrier, request, &stat, err) < 0)
        return -1;
    transfer_accept(transfer, tool_files_description(&transfer->call, &stat));
    return 0;
}

static uint64_t count_or(const json_t *hello, const char *key, uint64_t absent)
{
    return json_has(hello, key) ? (uint64_t)json_get_integer(hello, key) : absent;
}

int transfer_download(struct transfer *transfer, struct err *err)
{
    const json_t *hello = transfer->client->hello;
    const struct files_send send = {.from_end = json_has(hello, "last"),
                                    .offset = count_or(hello, "last", count_or(hello, "offset", 0)),
                                    .length = count_or(hello, "length", UINT64_MAX)};
    OWNED_CARRIER carrier = {.transfer = transfer};
    if (begin(&carrier, (struct files_request){FILES_SEND, .send = send}, err) < 0)
        return -1;

    for (;;) {
        local_frames_send(&transfer->frames, FRAME_STDOUT, carrier.data);
        if (carrier.has_ended)
            return carrier_take_end(&carrier, err);
        if (local_frames_await_room(&transfer->frames, transfer_stall_deadline_ms(), err) < 0 ||
            carrier_read(&carrier, TRANSFER_STALL_MS, err) < 0)
            return -1;
    }
}

static int measure_room(const struct sandbox *sandbox, uint64_t *out_bytes, struct err *err)
{
    uint64_t used;
    if (runtime_disk_measure(sandbox->runtime, &sandbox->id, &used, err) < 0)
        return -1;
    uint64_t limit = sandbox->settings.limits.disk_mb * MIB;
    *out_bytes = limit - MIN(used, limit);
    return 0;
}

/* Only the sandbox sees how much a tar unpacks to, so two could each use all the room. */
static int take_turn_to_unpack(struct transfer *transfer, struct err *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + CARRIER_LOCK_WAIT_MS;
    for (; transfer_is_other_unpacking(transfer); fiber_sleep(CARRIER_RETRY_MS))
        if (clock_monotonic_ms() >= deadline_ms)
            return err_set(err, ERR_UNAVAILABLE,
                           "The sandbox is unpacking another upload. Try again when that is done.");
    transfer->is_unpacking = true;
    transfer->overtaken_bytes = 0; /* the disk is measured next */
    return 0;
}

/* Where the kernel has a quota, that counts what uploads have written, and they stake nothing. */
static int stake(struct carrier *carrier, uint64_t bytes, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    uint64_t others = transfer_others_bytes(transfer);
    uint64_t room = carrier->room_bytes - MIN(others, carrier->room_bytes);
    if (bytes > room)
        return err_set(err, ERR_LIMIT,
                       "The upload needs %" PRIu64 " MB, and the sandbox has room for %" PRIu64
                       "%s. Delete files, or raise disk_mb with sandbox_update.",
                       (bytes + MIB - 1) / MIB, room / MIB,
                       others > 0 ? " beside its other uploads" : "");
    if (!transfer->call.runtime->facts.limits_disk)
        transfer->staked_bytes = bytes;
    return 0;
}

/* A draft is in no folder. So a walk misses it, and beside a quota it would pass for history. */
static int find_room(struct carrier *carrier, struct files_receive *receive, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    const struct sandbox *sandbox = transfer->call.sandbox;
    struct runtime *runtime = sandbox->runtime;
    bool has_quota = runtime->facts.limits_disk;
    if (!has_quota && receive->extract && take_turn_to_unpack(transfer, err) < 0)
        return -1;

    uint64_t disk_mb = sandbox->settings.limits.disk_mb;
    bool has_size = receive->size != FILES_SIZE_UNKNOWN;
    bool is_measured =
        (has_size && receive->size + transfer_others_bytes(transfer) > UNMEASURED_BYTES) ||
        !has_size || receive->extract;
    uint64_t room = disk_mb * MIB;
    if (is_measured && measure_room(sandbox, &room, err) < 0)
        return -1;

    /* A quota counts what was deleted until the next flush. */
    if (has_quota && has_size && receive->size > room / 2 && runtime_flush(runtime, err) < 0)
        return -1;
    carrier->room_bytes = room;
    if (stake(carrier, has_size ? receive->size : 0, err) < 0)
        return -1;
    receive->room_bytes = room - MIN(transfer_others_bytes(transfer), room);
    return 0;
}

/* Makes pieces of the frames that are here. Returns 1 if the last is among them. */
static int gather(struct carrier *carrier, struct buf *pieces, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    struct local_frames *frames = &transfer->frames;
    uint8_t type;
    struct span content;
    while (pieces->length < TRANSFER_CHUNK_BYTES && local_frames_take(frames, &type, &content)) {
        if (type != FRAME_INPUT)
            return err_set(err, ERR_INVALID_ARGUMENT, "An upload has only frames of type 0.");
        carrier->uploaded_bytes += content.length;
        if (!transfer->call.runtime->facts.limits_disk &&
            carrier->uploaded_bytes > transfer->staked_bytes &&
            stake(carrier, carrier->uploaded_bytes, err) < 0)
            return -1;
        wire_put_bytes(pieces, content);
        if (pieces->failed)
            return err_no_memory(err);
        if (content.length == 0)
            return 1;
    }
    return 0;
}

static int carry_input(struct carrier *carrier, struct err *err)
{
    struct local_frames *frames = &carrier->transfer->frames;
    OWNED_BUF pieces = {0};
    for (int is_last = 0; !is_last;) {
        buf_truncate(&pieces, 0);
        if (local_frames_await_frame(frames, transfer_stall_deadline_ms(), err) < 0)
            return -1;
        is_last = gather(carrier, &pieces, err);
        if (is_last < 0)
            return -1;
        /* A job that takes no more has failed, and its end says why. */
        if (carrier_write(carrier, buf_span(&pieces), err) < 0)
            return err->code == ERR_CONFLICT ? 0 : -1;
    }
    return 0;
}

int transfer_upload(struct transfer *transfer, struct err *err)
{
    const json_t *hello = transfer->client->hello;
    struct files_receive receive = {.name = json_get_string(hello, "name"),
                                    .extract = json_get_bool(hello, "extract"),
                                    .size = count_or(hello, "size", FILES_SIZE_UNKNOWN)};
    OWNED_CARRIER carrier = {.transfer = transfer};
    if (find_room(&carrier, &receive, err) < 0 ||
        begin(&carrier, (struct files_request){FILES_RECEIVE, .receive = receive}, err) < 0 ||
        carry_input(&carrier, err) < 0)
        return -1;

    while (!carrier.has_ended) {
        if (carrier_read(&carrier, TRANSFER_STALL_MS, err) < 0)
            return -1;
        if (carrier.data.length > 0)
            return init_link_garbled(err);
    }
    return carrier_take_end(&carrier, err);
}
