/* A command's output as a download: both streams in the order in which they came. */
#include <inttypes.h>

#include "mcp-server/local/file.h"

struct log_copy {
    struct transfer *transfer;
    struct mask masks[2]; /* for stdout and stderr */
    uint64_t sent_bytes;
};

static void log_copy_free(struct log_copy *copy)
{
    for (size_t i = 0; i < ARRAY_LENGTH(copy->masks); i++)
        mask_free(&copy->masks[i]);
}

static int send_page(struct log_copy *copy, const struct init_output *output, bool is_last,
                     struct err *err)
{
    OWNED_BUF shown = {0};
    if (output->dropped_bytes > 0) {
        for (size_t i = 0; i < ARRAY_LENGTH(copy->masks); i++)
            mask_feed(&copy->masks[i], span_of("", 0), true, &shown);
        buf_printf(&shown, "\n[%" PRIu64 " bytes are no longer kept]\n", output->dropped_bytes);
    }
    mask_feed(&copy->masks[0], output->out.head, is_last, &shown);
    mask_feed(&copy->masks[1], output->err.head, is_last, &shown);
    if (shown.failed || copy->masks[0].values.failed || copy->masks[1].values.failed)
        return err_no_memory(err);
    if (shown.length > FRAME_MAX_BYTES)
        return init_link_garbled(err);

    struct local_frames *frames = &copy->transfer->frames;
    local_frames_send(frames, FRAME_STDOUT, buf_span(&shown));
    copy->sent_bytes += shown.length;
    return local_frames_await_room(frames, transfer_stall_deadline_ms(), err);
}

int transfer_log(struct transfer *transfer, struct err *err)
{
    struct call *call = &transfer->call;
    json_t *description;
    if (job_find(call->sandbox, json_get_string(call->arguments, "process"), &transfer->job, err) <
            0 ||
        tool_files_describe(call, &description, err) < 0)
        return -1;
    transfer_accept(transfer, description);

    CLEANUP(log_copy_free) struct log_copy copy = {.transfer = transfer};
    for (size_t i = 0; i < ARRAY_LENGTH(copy.masks); i++)
        call_fill_mask(call, &copy.masks[i]);
    bool follows = json_get_bool(transfer->client->hello, "follow");
    struct init_read read = {.flags = INIT_READ_PEEK | INIT_READ_ANY | INIT_READ_ONE_STREAM,
                             .max_bytes = TRANSFER_CHUNK_BYTES,
                             .wait_ms = follows ? TRANSFER_STALL_MS : 0};

    /* More may be written for good, so we stop where it was when we came, or when it ended. */
    for (uint64_t end = UINT64_MAX; read.cursor < end;) {
        OWNED_BUF reply = {0};
        struct init_output output;
        if (job_read(&transfer->job, read, &reply, &output, err) < 0)
            return -1;
        if (!follows || output.state != INIT_JOB_RUNNING)
            end = MIN(end, output.total_bytes);
        read.cursor = output.cursor;
        if (send_page(&copy, &output, read.cursor >= end, err) < 0)
            return -1;
    }
    transfer->end = json_pack("{s:I}", "bytes", (json_int_t)copy.sent_bytes);
    return 0;
}
