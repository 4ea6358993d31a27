#include <inttypes.h>

#include "mcp-server/tools/code.h"
#include "runtime/base/text.h"
#include "runtime/trace/trace.h"

bool text_append_bounded(struct buf *out, struct span text, size_t max_bytes)
{
    struct span head = span_slice(text, 0, max_bytes);
    head.length -= head.length < text.length ? text_cut_tail(head) : 0;
    text_append_valid(out, head);
    if (head.length < text.length)
        buf_printf(out, "\n[... %zu bytes left out ...]", text.length - head.length);
    return head.length < text.length;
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
