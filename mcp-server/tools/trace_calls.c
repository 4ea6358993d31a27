/* Calls, as the trace has them. */
#include "mcp-server/access/caller.h"
#include "mcp-server/access/credentials.h"
#include "mcp-server/tools/call.h"
#include "runtime/base/clock.h"
#include "runtime/trace/trace.h"

static bool is_by_link(const struct call *call)
{
    return credential_is_link(call->caller->credential);
}

static json_t *describe(const struct call *call, const char *tool, json_t *arguments,
                        json_t *result, const struct err *failure)
{
    // clang-format off
    return json_pack("{s:s, s:b, s:s*, s:O*, s:O*, s:o*, s:I}",
        "tool", tool,
        "changing", call->changes,
        "by", is_by_link(call) ? "link" : call->caller->is_limited ? "limited_token" : NULL,
        "arguments", arguments,
        "result", failure ? NULL : result,
        "error", failure ? trace_describe_error(failure) : NULL,
        "duration_ms", (json_int_t)(clock_monotonic_ms() - call->began_ms));
    // clang-format on
}

/* The others that it made or deleted. */
static void add_to_listed(const struct call *call, const char *tool, const char *key)
{
    size_t index;
    const json_t *item;
    json_array_foreach(json_object_get(call->result, key), index, item) {
        struct sandbox_id id;
        if (sandbox_id_parse(json_string_value(item) ?: "", &id) == 0 &&
            (!call->sandbox || strcmp(id.text, call->sandbox->id.text) != 0))
            trace_add_call_to(call->runtime, call->caller->owner, &id,
                              describe(call, tool, call->arguments, call->result, NULL));
    }
}

void call_trace(struct call *call, const char *tool, const struct err *failure)
{
    if (call->sandbox)
        trace_add_call(call->sandbox, call->step,
                       describe(call, tool, call->arguments, call->result, failure),
                       TAKE(call->exit));
    if (!failure && call->changes) {
        add_to_listed(call, tool, "sandboxes");
        add_to_listed(call, tool, "deleted");
    }
}

void call_trace_stream(struct call *call, const char *process, const struct err *failure)
{
    if (!call->sandbox)
        return;
    call->changes = true;
    OWNED_JSON *result = json_pack("{s:s*}", "process", process);
    json_t *members = describe(call, "exec", call->arguments, result, failure);
    json_object_set_new(members, "stream", json_true());
    trace_add_call(call->sandbox, call->step, members, NULL);
}

void call_trace_transfer(struct call *call, const json_t *hello, json_t *end,
                         const struct err *failure)
{
    static const char *const options[] = {"name", "extract", "size", "offset", "last", "length"};
    const char *direction = json_get_string(call->arguments, "direction");
    if (!call->sandbox || !direction || json_get_bool(hello, "probe"))
        return;

    OWNED_JSON *arguments = json_copy(call->arguments);
    json_object_del(arguments, "direction");
    for (size_t i = 0; i < ARRAY_LENGTH(options); i++)
        if (json_has(hello, options[i]))
            json_object_set(arguments, options[i], json_object_get(hello, options[i]));

    call->changes = strcmp(direction, "upload") == 0;
    json_t *members = describe(call, direction, arguments, end, failure);
    json_object_set_new(members, "stream", json_true());
    if (call->changes && !failure)
        json_object_set_new(
            members, "cut",
            json_pack("{s:I}", "arguments.content", (json_int_t)json_get_integer(end, "bytes")));

    /* Anyone may hold a link, and use it any number of times. */
    if (call->step == 0 && is_by_link(call))
        trace_add_traffic(call->runtime, &call->sandbox->id, "call", members);
    else
        trace_add_call(call->sandbox, call->step, members, NULL);
}
