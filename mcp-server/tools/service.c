/* service_call. */
#include "mcp-server/tools/code.h"
#include "mcp-server/tools/picture.h"
#include "runtime/base/clock.h"
#include "runtime/code/mcp_client.h"
#include "runtime/sandbox/egress.h"

#define PAGES_MAX 100
#define TOOLS_MAX 2000
/* No further page is asked for once the tools have taken this much. */
#define LISTING_MAX_BYTES (4 * MIB)
/* Inside a reply or an event of the trace, a server's value must still be parsed by our own. */
#define DEPTH_MAX (JSON_DEPTH_MAX - 16)
/* Even a call that doesn't want to wait for its tool gives the server a moment to be ready. */
#define READY_WAIT_MS 1000
#define WORD_MAX_BYTES 256
#define INSTRUCTIONS_MAX_BYTES (4 * KIB)

static size_t max_bytes_of(const struct call *call)
{
    return (size_t)json_get_integer(call->arguments, "max_bytes");
}

static size_t size_of(const json_t *value)
{
    return json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY);
}

static bool is_within_depth(json_t *value, unsigned depth)
{
    bool is_within = depth > 0;
    size_t index;
    const char *key;
    json_t *member;
    json_array_foreach(value, index, member) {
        is_within = is_within && is_within_depth(member, depth - 1);
    }
    json_object_foreach(value, key, member) {
        is_within = is_within && is_within_depth(member, depth - 1);
    }
    return is_within;
}

static void print_names(struct buf *out, const struct call *call, const json_t *names)
{
    buf_printf(out, "Sandbox \"%s\" has %s", call->sandbox->name,
               json_array_size(names) > 0
                   ? "these MCP servers:"
                   : "no MCP servers. They come from a template's \"mcp_servers\": see catalog");
    size_t index;
    const json_t *name;
    json_array_foreach(names, index, name) {
        buf_printf(out, "%s %s", index > 0 ? "," : "", json_string_value(name));
    }
    buf_append_byte(out, '.');
}

struct listing {
    json_t *tools;
    size_t used_bytes; /* if all were shown in full */
    bool is_cut;
};

/* Past `max_bytes`, only its name. */
static int add_tool(struct listing *listing, const json_t *tool, size_t max_bytes)
{
    OWNED_JSON *entry = json_pack(
        "{s:o, s:O*, s:O*}", "name",
        json_from_bytes(span_slice(json_get_span(tool, "name"), 0, WORD_MAX_BYTES)), "description",
        json_object_get(tool, "description"), "inputSchema", json_object_get(tool, "inputSchema"));
    listing->used_bytes += size_of(entry);
    if (listing->used_bytes > max_bytes || !is_within_depth(entry, DEPTH_MAX)) {
        listing->is_cut = true;
        json_object_del(entry, "description");
        json_object_del(entry, "inputSchema");
    }
    return json_array_append(listing->tools, entry);
}

/* Only what is shown outlasts its page: parsed JSON can take 100 times the room of its text. */
static int fetch_tools(struct mcp_client *client, struct listing *listing, size_t max_bytes,
                       struct err *err)
{
    OWNED_JSON *cursor = NULL;
    for (int page = 0; page < PAGES_MAX && listing->used_bytes < LISTING_MAX_BYTES; page++) {
        struct request_id id = request_id_new();
        OWNED_JSON *result = NULL;
        if (mcp_client_request(client, &id, "tools/list", json_pack("{s:O*}", "cursor", cursor),
                               &result, err) < 0)
            return -1;
        if (!result)
            return err_set(err, ERR_UNAVAILABLE,
                           "The MCP server \"%s\" has not listed its tools in time. Call again, "
                           "with more wait_seconds.",
                           client->name);

        size_t index;
        const json_t *tool;
        json_array_foreach(json_object_get(result, "tools"), index, tool) {
            if (json_array_size(listing->tools) == TOOLS_MAX) {
                listing->is_cut = true;
                return 0;
            }
            if (add_tool(listing, tool, max_bytes) < 0)
                return err_no_memory(err);
        }
        json_decref(cursor);
        cursor = json_incref(json_object_get(result, "nextCursor"));
        if (json_string_length(cursor) == 0)
            return 0;
    }
    listing->is_cut = true;
    return 0;
}

static int list_tools(struct call *call, struct mcp_client *client, struct buf *note,
                      struct err *err)
{
    OWNED_JSON *tools = json_array();
    struct listing listing = {.tools = tools};
    client->deadline_ms = client->ready_deadline_ms;
    if (fetch_tools(client, &listing, max_bytes_of(call), err) < 0)
        return -1;

    OWNED_BUF instructions = {0};
    text_append_bounded(&instructions, json_get_span(client->greeting, "instructions"),
                        INSTRUCTIONS_MAX_BYTES);
    buf_printf(&call->text, "%s%s", buf_string(&instructions), instructions.length ? "\n" : "");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_append(&call->text, json_array_get(tools, i));
        buf_append_byte(&call->text, '\n');
    }
    if (listing.used_bytes > max_bytes_of(call))
        buf_append_string(note, "Some tools have only their names here: raise max_bytes.");
    return call_set(call, err, "{s:s, s:O, s:b, s:s*}", "status", "finished", "tools", tools,
                    "truncated", listing.is_cut, "instructions",
                    instructions.length > 0 ? buf_string(&instructions) : NULL);
}

/* Returns whether it is a picture that had to be left out. */
static bool take_block(struct call *call, const json_t *block, struct buf *text)
{
    const char *type = json_get_string(block, "type") ?: "";
    const json_t *resource = json_object_get(block, "resource") ?: block;
    if (strcmp(type, "image") == 0)
        return !call_add_picture(call, json_get_span(block, "data"));
    if (json_has(resource, "blob") && call_add_picture(call, json_get_span(resource, "blob")))
        return false;

    buf_append_string(text, text->length > 0 ? "\n" : "");
    if (strcmp(type, "text") != 0) {
        const char *name = json_get_string(resource, "uri") ?: json_get_string(block, "mimeType");
        bool is_binary = json_has(resource, "blob") || json_has(resource, "data");
        buf_printf(text, "[%.50s %.1000s%s]%s", type, name ?: "", is_binary ? ", not shown" : "",
                   json_has(resource, "text") ? "\n" : "");
    }
    buf_append_span(text, json_get_span(resource, "text"));
    return false;
}

static int report_result(struct call *call, const json_t *result, struct buf *note, struct err *err)
{
    OWNED_BUF whole = {0};
    uint64_t left_out = 0;
    size_t index;
    const json_t *block;
    json_array_foreach(json_object_get(result, "content"), index, block) {
        left_out += take_block(call, block, &whole);
    }
    json_t *structured = json_object_get(result, "structuredContent");
    if (structured && whole.length == 0)
        json_append(&whole, structured);

    OWNED_BUF text = {0};
    bool is_cut = text_append_bounded(&text, buf_span(&whole), max_bytes_of(call));
    bool is_deep = !is_within_depth(structured, DEPTH_MAX);
    if (is_deep || (structured && size_of(structured) > max_bytes_of(call))) {
        buf_printf(note, "Its structured result is %s, and is left out.",
                   is_deep ? "nested too deeply" : "over max_bytes");
        structured = NULL;
        is_cut = true;
    }
    buf_printf(&call->text, "%s\n", buf_string(&text));
    if (whole.failed || text.failed)
        return err_no_memory(err);
    return call_report_pictures(call, left_out, note, err)
               ?: call_set(call, err, "{s:s, s:s, s:O*, s:b}", "status",
                           json_get_bool(result, "isError") ? "error" : "finished", "text",
                           buf_string(&text), "structured", structured, "truncated", is_cut);
}

static int call_tool(struct call *call, struct mcp_client *client, struct buf *note,
                     struct err *err)
{
    const char *earlier = json_get_string(call->arguments, "call");
    json_t *given = json_object_get(call->arguments, "arguments");
    OWNED_JSON *result = NULL;
    call->has_run = true;
    if (earlier ? mcp_client_resume(client, earlier, &result, err) < 0
                : mcp_client_request(client, &call->id, "tools/call",
                                     json_pack("{s:O, s:o}", "name",
                                               json_object_get(call->arguments, "tool"),
                                               "arguments", json_incref(given) ?: json_object()),
                                     &result, err) < 0)
        return -1;
    if (result)
        return report_result(call, result, note, err);

    OWNED_BUF own = {0};
    mcp_client_name_call(client, &call->id, &own);
    const char *name = earlier ?: buf_string(&own);
    buf_printf(note, "It has not answered yet. To wait, pass call: \"%s\" in place of tool.", name);
    return call_set(call, err, "{s:s, s:s}", "status", "running", "call", name);
}

int tool_service_call(struct call *call, struct err *err)
{
    const json_t *servers = machine_template(call->sandbox->machine, "mcp_servers");
    const char *name = json_get_string(call->arguments, "service");
    bool is_call = json_has(call->arguments, "tool") || json_has(call->arguments, "call");
    if (!name || !json_has(servers, name)) {
        OWNED_JSON *names = json_keys(servers);
        print_names(&call->text, call, names);
        if (name)
            return err_set(err, ERR_NOT_FOUND, "No MCP server named \"%s\". %s", name,
                           buf_string(&call->text));
        if (is_call)
            return err_set(err, ERR_INVALID_ARGUMENT, "\"service\" is required. %s",
                           buf_string(&call->text));
        return call_set(call, err, "{s:O}", "services", names);
    }

    struct progress progress = progress_into(call->progress);
    int64_t now_ms = clock_monotonic_ms();
    uint32_t wait_ms = call_wait_ms(call, UINT32_MAX);
    OWNED_MCP_CLIENT client = {
        .sandbox = call->sandbox,
        .name = name,
        .deadline_ms = now_ms + wait_ms,
        .ready_deadline_ms = now_ms + MAX(wait_ms, (uint32_t)READY_WAIT_MS),
        .progress = &progress,
    };
    OWNED_BUF note = {0};
    if ((is_call ? call_tool : list_tools)(call, &client, &note, err) < 0)
        return -1;
    call_trace_output(call, buf_span(&call->text), span_of("", 0));
    OWNED_JSON *blocked = denials_report(call->sandbox, call->began_ms, &note);
    if (client.earlier_end.length > 0)
        buf_printf(&note, "%sThe server was started again, without its state. Earlier it %s",
                   note.length > 0 ? " " : "", buf_string(&client.earlier_end));

    buf_printf(&call->text, "[%s, server %s in %s%s%s]", json_get_string(call->result, "status"),
               name, call->sandbox->name, note.length > 0 ? ". " : "", buf_string(&note));
    return call_set(call, err, "{s:s, s:O, s:o*}", "service", name, "blocked", blocked, "note",
                    note.length > 0 ? json_from_bytes(buf_span(&note)) : NULL);
}
