/* trace_read. */
#include "runtime/trace/trace.h"
#include "mcp-server/access/caller.h"
#include "mcp-server/tools/call.h"
#include "mcp-server/tools/recording.h"

/* Unlike call_find_sandbox(), it creates none. */
static int find_subject(struct call *call, struct trace_subject *out_subject, struct err *err)
{
    const char *name = json_get_string(call->arguments, "sandbox");
    if (!name && call->caller->has_created) {
        call_find_sandbox(call, err); /* for its words, which list the choices */
        return -1;
    }

    const char *wanted = name ?: caller_default_sandbox(call->caller, call->runtime);
    int found = call_find_trace(call, wanted, out_subject, err);
    if (found != 0)
        return MIN(found, 0);
    return err_set(err, ERR_NOT_FOUND,
                   "You have no sandbox named \"%s\", and no trace of a deleted one is kept under "
                   "that name. sandbox_list shows those that exist.",
                   wanted);
}

static void print_page(struct buf *text, const char *name, const json_t *page)
{
    size_t index;
    const json_t *event;
    json_array_foreach(json_object_get(page, "events"), index, event) {
        json_append(text, event);
        buf_append_byte(text, '\n');
    }
    buf_printf(text, "[%zu event%s of %s. %s: call trace_read with cursor \"%s\".]", index,
               index == 1 ? "" : "s", name,
               json_get_bool(page, "more") ? "There is more" : "For later ones",
               json_get_string(page, "cursor"));
    if (json_has(page, "warning"))
        buf_printf(text, "\nWarning: %s", json_get_string(page, "warning"));
}

int tool_trace_read(struct call *call, struct err *err)
{
    struct trace_query query = {
        .cursor = json_get_string(call->arguments, "cursor"),
        .kind = json_get_string(call->arguments, "kind"),
        .max_bytes = (size_t)json_get_integer(call->arguments, "max_bytes"),
    };
    /* Clients that count from nothing send this. */
    if (query.cursor && strcmp(query.cursor, "0") == 0)
        query.cursor = NULL;

    struct trace_subject subject;
    OWNED_JSON *page = NULL;
    if (find_subject(call, &subject, err) < 0 || call_check_trace_access(call, &subject, err) < 0 ||
        trace_read(call->runtime, &subject.id, &query, &page, err) < 0)
        return -1;

    print_page(&call->text, subject.name, page);
    if (json_object_update(call->result, page) < 0)
        return err_no_memory(err);
    return call_set(call, err, "{s:s}", "sandbox", subject.id.text);
}
