#include <inttypes.h>

#include "mcp-server/tools/code.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/init/files/protocol.h"
#include "runtime/trace/trace.h"

#define WAIT_MIN_MS 500
#define PICTURES_MAX 8
/* In base64. Clients drop a message over 10 MiB. */
#define PICTURES_MAX_BYTES (4 * MIB)

uint32_t call_chosen_wait_ms(const struct call *call)
{
    if (json_has(call->arguments, "wait_seconds"))
        return (uint32_t)(json_get_number(call->arguments, "wait_seconds") * 1000);
    return (uint32_t)MAX(call->deadline_ms - clock_monotonic_ms(), WAIT_MIN_MS);
}

bool text_append_bounded(struct buf *out, struct span text, size_t max_bytes)
{
    struct span head = span_slice(text, 0, max_bytes);
    head.length -= head.length < text.length ? text_cut_tail(head) : 0;
    text_append_valid(out, head);
    if (head.length < text.length)
        buf_printf(out, "\n[... %zu bytes left out ...]", text.length - head.length);
    return head.length < text.length;
}

bool call_add_picture(struct call *call, struct span base64)
{
    size_t total_bytes = base64.length;
    size_t index;
    const json_t *block;
    json_array_foreach(call->images, index, block) {
        total_bytes += json_get_span(block, "data").length;
    }
    OWNED_BUF bytes = {0};
    if (json_array_size(call->images) >= PICTURES_MAX || total_bytes > PICTURES_MAX_BYTES ||
        text_decode_base64(&bytes, base64) < 0 || !files_picture_type(buf_span(&bytes)))
        return false;

    /* Anew, since clients take only one of the forms that we do. */
    OWNED_BUF data = {0};
    text_encode_base64(&data, buf_span(&bytes));
    call->images = call->images ?: json_array();
    return !bytes.failed && !data.failed &&
           json_array_append_new(call->images, json_pack("{s:s, s:s, s:s}", "type", "image", "data",
                                                         buf_string(&data), "mimeType",
                                                         files_picture_type(buf_span(&bytes)))) ==
               0;
}

int call_report_pictures(struct call *call, uint64_t left_out, struct buf *note, struct err *err)
{
    if (left_out > 0)
        buf_printf(note,
                   "%sPictures left out: %" PRIu64 ". A result holds %d, with 3 MB in all, as PNG, "
                   "JPEG, GIF or WebP.",
                   note->length > 0 ? " " : "", left_out, PICTURES_MAX);
    json_int_t count = (json_int_t)json_array_size(call->images);
    return count > 0 ? call_set(call, err, "{s:I}", "image_count", count) : 0;
}

void call_trace_output(struct call *call, struct span out, struct span errors)
{
    char name[32];
    snprintf(name, sizeof(name), "call-%" PRIu64, call->step);
    struct trace_output *gathered = trace_output_new(call->sandbox);
    trace_output_feed(gathered, out, errors);
    call->exit =
        trace_output_finish(gathered, name, json_get_string(call->result, "status"), -1, true);
}
