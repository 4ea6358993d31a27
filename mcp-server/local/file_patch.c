/* The changes since a step or a snapshot, as a download. */
#include "mcp-server/local/file.h"
#include "mcp-server/tools/diff.h"

static int check_wanted(const struct transfer *transfer, struct err *err)
{
    if (transfer->call.sandbox->deleted)
        return err_set(err, ERR_UNAVAILABLE, "The sandbox was deleted.");
    return 0;
}

int transfer_patch(struct transfer *transfer, struct err *err)
{
    struct call *call = &transfer->call;
    OWNED_DIFF diff = {0};
    OWNED_READER *reader = NULL;
    const json_t *link = json_object_get(call->caller->credential, "details");
    bool is_probe = json_get_bool(transfer->client->hello, "probe");
    if (call_claim_sandbox(call, err) < 0 ||
        diff_open(call, json_get_string(link, "snapshot"), &diff, err) < 0)
        return -1;

    /* The first piece comes before the answer, so that an early failure can still say why. */
    struct span piece = span_of("", 0);
    if (!is_probe && (diff_open_patch(call, &diff, true, &reader, err) < 0 ||
                      layers_patch_read(reader, transfer_stall_deadline_ms(), &piece, err) < 0))
        return -1;
    transfer_accept(transfer, diff_description(&diff));

    uint64_t sent_bytes = 0;
    while (piece.length > 0) {
        int64_t deadline_ms = transfer_stall_deadline_ms();
        local_frames_send(&transfer->frames, FRAME_STDOUT, piece);
        sent_bytes += piece.length;
        if (local_frames_await_room(&transfer->frames, deadline_ms, err) < 0 ||
            check_wanted(transfer, err) < 0 ||
            layers_patch_read(reader, deadline_ms, &piece, err) < 0)
            return -1;
    }
    transfer->end = json_pack("{s:I}", "bytes", (json_int_t)sent_bytes);
    return 0;
}
