#include "mcp-server/local/file_carrier.h"

#include "runtime/base/clock.h"

#define REPLY_MAX_BYTES (8 * KIB)

void carrier_free(struct carrier *carrier)
{
    if (carrier->transfer->job.init)
        job_forget(&carrier->transfer->job);
    buf_free(&carrier->beginning);
    buf_free(&carrier->reply);
    buf_free(&carrier->end_bytes);
}

static int stalled(struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE,
                   "The sandbox has held the transfer up for too long. It may be paused.");
}

int carrier_read(struct carrier *carrier, uint32_t wait_ms, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    struct init_read read = {.flags = INIT_READ_ANY,
                             .cursor = carrier->cursor,
                             .max_bytes = TRANSFER_CHUNK_BYTES,
                             .wait_ms = wait_ms};
    struct init_output output;
    carrier->is_silent = false;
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
    carrier->is_silent =
        output.out.head.length + output.err.head.length == 0 && !carrier->has_ended;
    return carrier->is_silent ? stalled(err) : 0;
}

int carrier_take_end(struct carrier *carrier, struct err *err)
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

int carrier_begin(struct carrier *carrier, struct files_request request,
                  struct files_stat_reply *out_stat, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    OWNED_BUF input = {0};
    carrier->operation = request.operation;
    request.path = json_get_string(transfer->call.arguments, "path") ?: ".";
    request.time_ms = CARRIER_LOCK_WAIT_MS;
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

    for (struct buf *said = &carrier->beginning;;) {
        if (carrier_read(carrier, RUNTIME_CALL_WAIT_MS, err) < 0)
            return -1;
        size_t earlier_bytes = said->length;
        buf_append_span(said, span_slice(carrier->data, 0, REPLY_MAX_BYTES - earlier_bytes));
        struct wire wire = wire_of(buf_span(said));
        struct span head = wire_get_bytes(&wire);
        if (!wire_ok(&wire)) {
            if (carrier->has_ended || said->length == REPLY_MAX_BYTES || said->failed)
                return fail_unbegun(carrier, said, err);
            continue;
        }

        struct files_reply reply;
        if (files_reply_get(head, FILES_STAT, &reply, err) < 0)
            return -1;
        carrier->data =
            span_slice(carrier->data, said->length - wire.rest.length - earlier_bytes, SIZE_MAX);
        *out_stat = reply.stat;
        return 0;
    }
}

int carrier_write(struct carrier *carrier, struct span data, struct err *err)
{
    struct transfer *transfer = carrier->transfer;
    for (int64_t deadline_ms = transfer_stall_deadline_ms(); data.length > 0;) {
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
            fiber_sleep(CARRIER_RETRY_MS);
    }
    return 0;
}
