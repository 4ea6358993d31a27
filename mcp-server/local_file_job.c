/* Files and folders, up and down: carries bytes between the client and a job that is a transfer. */
#include <inttypes.h>

#include "mcp-server/local_file.h"
#include "runtime/base/clock.h"

#define REPLY_MAX_BYTES (8 * KIB)
#define LOCK_WAIT_MS 30000
#define BUSY_RETRY_MS 20
/* Measuring the disk may be a walk of all files. Up to this size, finding out is quicker. */
#define UNMEASURED_BYTES (16 * MIB)

struct carrier {
    struct transfer *transfer;
    uint8_t operation;
    uint64_t cursor;
    uint64_t written_bytes;
    uint64_t room_bytes;     /* for an upload, and those beside it */
    uint64_t uploaded_bytes; /* without their framing */
    struct buf reply;        /* init's latest */
    struct span data;        /* what that had of stdout, and is not yet taken */
    struct buf end_bytes;    /* stderr */
    bool has_ended;
};

static void carrier_free(struct carrier *carrier)
{
    if (carrier->transfer->job.init)
        job_forget(&carrier->transfer->job);
    buf_free(&carrier->reply);
    buf_free(&carrier->end_bytes);
}
#define OWNED_CARRIER CLEANUP(carrier_free) struct carrier

static int64_t stall_deadline_ms(void)
{
    return clock_monotonic_ms() + TRANSFER_STALL_MS;
}

static int stalled(struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE,
                   "The sandbox has held the transfer up for too long. It may be paused.");
}

static int read_more(struct carrier *carrier, uint32_t wait_ms, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    struct init_read read = {.flags = INIT_READ_ANY,
                             .cursor = carrier->cursor,
                             .max_bytes = TRANSFER_CHUNK_BYTES,
                             .wait_ms = wait_ms};
    struct init_output output;
    if (job_read(&transfer->job, read, &carrier->reply, &output, err) < 0)
        return -1;
    if (output.dropped_bytes > 0)
        return err_set(err, ERR_UNAVAILABLE, "Bytes were lost, since the host's disk is full.");
    if (output.state != INIT_JOB_RUNNING && (output.state != INIT_JOB_EXITED || output.exit_code))
        return call_explain_file_job(&transfer->call, &output, err);
    if (output.out.head.length > read.max_bytes ||
        output.err.head.length > REPLY_MAX_BYTES - carrier->end_bytes.length)
        return init_link_garbled(err);

    carrier->cursor = output.cursor;
    carrier->data = output.out.head;
    carrier->has_ended = output.state != INIT_JOB_RUNNING && output.cursor >= output.total_bytes;
    buf_append_span(&carrier->end_bytes, output.err.head);
    bool has_moved = output.out.head.length + output.err.head.length > 0;
    return has_moved || carrier->has_ended ? 0 : stalled(err);
}

static int take_end(struct carrier *carrier, struct err *err)
{
    struct files_reply reply;
    if (files_reply_get(buf_span(&carrier->end_bytes), carrier->operation, &reply, err) < 0)
        return -1;
    carrier->transfer->end = json_pack("{s:I, s:I, s:I}", "bytes", (json_int_t)reply.transfer.bytes,
                                       "entries", (json_int_t)reply.transfer.entries, "skipped",
                                       (json_int_t)reply.transfer.skipped);
    return 0;
}

/* A job that can't read its request, as that of an older init, says so on stdout. */
static int fail_unbegun(const struct carrier *carrier, const struct buf *said, struct err *err)
{
    struct files_reply reply;
    struct span bytes = buf_span(said->length > 0 ? said : &carrier->end_bytes);
    return files_reply_get(bytes, carrier->operation, &reply, err) < 0 ? -1
                                                                       : init_link_garbled(err);
}

/* Starts the job, and accepts the client once that has begun. */
static int begin(struct carrier *carrier, struct files_request request, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    OWNED_BUF input = {0};
    carrier->operation = request.operation;
    request.path = json_get_string(transfer->call.arguments, "path") ?: ".";
    request.time_ms = LOCK_WAIT_MS;
    files_request_put(&input, &request);
    if (input.failed)
        return err_no_memory(err);
    carrier->written_bytes = input.length;

    const struct init_start start = {.request = transfer->call.id,
                                     .kind = INIT_JOB_FILES,
                                     .flags = INIT_START_LOSSLESS,
                                     .input = buf_span(&input)};
    if (job_start(transfer->call.sandbox, start, &transfer->job, err) < 0)
        return -1;

    for (OWNED_BUF said = {0};;) {
        if (read_more(carrier, RUNTIME_CALL_WAIT_MS, err) < 0)
            return -1;
        size_t earlier_bytes = said.length;
        buf_append_span(&said, span_slice(carrier->data, 0, REPLY_MAX_BYTES - earlier_bytes));
        struct wire wire = wire_of(buf_span(&said));
        struct span head = wire_get_bytes(&wire);
        if (!wire_ok(&wire)) {
            if (carrier->has_ended || said.length == REPLY_MAX_BYTES || said.failed)
                return fail_unbegun(carrier, &said, err);
            continue;
        }

        struct files_reply reply;
        if (files_reply_get(head, FILES_STAT, &reply, err) < 0)
            return -1;
        carrier->data =
            span_slice(carrier->data, said.length - wire.rest.length - earlier_bytes, SIZE_MAX);
        transfer_accept(transfer, tool_files_description(&transfer->call, &reply.stat));
        return 0;
    }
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
            return take_end(&carrier, err);
        if (local_frames_await_room(&transfer->frames, stall_deadline_ms(), err) < 0 ||
            read_more(&carrier, TRANSFER_STALL_MS, err) < 0)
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
    int64_t deadline_ms = clock_monotonic_ms() + LOCK_WAIT_MS;
    for (; transfer_is_other_unpacking(transfer); fiber_sleep(BUSY_RETRY_MS))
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

static int write_all(struct carrier *carrier, struct span data, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    for (int64_t deadline_ms = stall_deadline_ms(); data.length > 0;) {
        const struct init_write write = {.request = transfer->call.id,
                                         .offset = carrier->written_bytes,
                                         .wait_ms = TRANSFER_STALL_MS,
                                         .data = data};
        size_t taken;
        if (job_write(&transfer->job, write, &taken, err) < 0)
            return -1;
        carrier->written_bytes += taken;
        data = span_slice(data, taken, SIZE_MAX);

        /* An init that holds the data of many writes answers at once. */
        if (taken == 0 && clock_monotonic_ms() >= deadline_ms)
            return stalled(err);
        if (taken == 0)
            fiber_sleep(BUSY_RETRY_MS);
    }
    return 0;
}

static int carry_input(struct carrier *carrier, struct err *err)
{
    struct local_frames *frames = &carrier->transfer->frames;
    OWNED_BUF pieces = {0};
    for (int is_last = 0; !is_last;) {
        buf_truncate(&pieces, 0);
        if (local_frames_await_frame(frames, stall_deadline_ms(), err) < 0)
            return -1;
        is_last = gather(carrier, &pieces, err);
        if (is_last < 0)
            return -1;
        /* A job that takes no more has failed, and its end says why. */
        if (write_all(carrier, buf_span(&pieces), err) < 0)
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
        if (read_more(&carrier, TRANSFER_STALL_MS, err) < 0)
            return -1;
        if (carrier.data.length > 0)
            return init_link_garbled(err);
    }
    return take_end(&carrier, err);
}
