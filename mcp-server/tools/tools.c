#include "mcp-server/tools/tools.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "mcp-server/metrics.h"
#include "mcp-server/runner/relayed.h"
#include "mcp-server/tools/catalog.h"
#include "mcp-server/tools/workspace.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/history/history.h"
#include "runtime/json/schema.h"
#include "runtime/sandbox/checks.h"
#include "runtime/trace/trace.h"

/* Clients drop a message over 10 MiB, and a result holds its content twice. */
#define TEXT_ENCODED_MAX (4 * MIB)
#define ESCAPE_BYTES_MAX 6

enum needs {
    NEEDS_NOTHING,
    NEEDS_SANDBOX,  /* in any state, and it is left as it is */
    NEEDS_ACTIVITY, /* the same, but the call counts as activity */
    NEEDS_STARTED,  /* these are the command and file tools, which a limited token may call */
    NEEDS_STEP,     /* the same, for those that can change files */
};

struct tool {
    const char *name;
    enum needs needs;
    tool_handler *handler;
    json_t *schema; /* schemas/tools/NAME.json */
};

static struct tool tools[] = {
    {"exec", NEEDS_STEP, tool_exec, NULL},
    {"process_read", NEEDS_STARTED, tool_process_read, NULL},
    {"process_write", NEEDS_STEP, tool_process_write, NULL},
    {"process_kill", NEEDS_STEP, tool_process_kill, NULL},
    {"file_read", NEEDS_STARTED, tool_file_read, NULL},
    {"file_write", NEEDS_STEP, tool_file_write, NULL},
    {"file_edit", NEEDS_STEP, tool_file_edit, NULL},
    {"file_list", NEEDS_STARTED, tool_file_list, NULL},
    {"file_search", NEEDS_STARTED, tool_file_search, NULL},
    {"file_link", NEEDS_STARTED, tool_file_link, NULL},
    {"code_run", NEEDS_STEP, tool_code_run, NULL},
    {"service_call", NEEDS_STEP, tool_service_call, NULL},
    {"desktop", NEEDS_STEP, tool_desktop, NULL},
    {"preview_link", NEEDS_ACTIVITY, tool_preview_link, NULL},
    {"workspace_apply", NEEDS_NOTHING, tool_workspace_apply, NULL},
    {"sandbox_create", NEEDS_NOTHING, tool_sandbox_create, NULL},
    {"sandbox_prewarm", NEEDS_NOTHING, tool_sandbox_prewarm, NULL},
    {"sandbox_list", NEEDS_NOTHING, tool_sandbox_list, NULL},
    {"sandbox_info", NEEDS_SANDBOX, tool_sandbox_info, NULL},
    {"sandbox_update", NEEDS_ACTIVITY, tool_sandbox_update, NULL},
    {"sandbox_control", NEEDS_ACTIVITY, tool_sandbox_control, NULL},
    {"sandbox_delete", NEEDS_NOTHING, tool_sandbox_delete, NULL},
    {"sandbox_rollback", NEEDS_ACTIVITY, tool_sandbox_rollback, NULL},
    {"sandbox_fork", NEEDS_ACTIVITY, tool_sandbox_fork, NULL},
    {"sandbox_diff", NEEDS_ACTIVITY, tool_sandbox_diff, NULL},
    {"snapshot_create", NEEDS_ACTIVITY, tool_snapshot_create, NULL},
    {"image_build", NEEDS_NOTHING, tool_image_build, NULL},
    {"catalog", NEEDS_NOTHING, tool_catalog, NULL},
    {"catalog_delete", NEEDS_NOTHING, tool_catalog_delete, NULL},
    {"trace_read", NEEDS_NOTHING, tool_trace_read, NULL},
};

/* By whether only the core set is wanted, and whether the token is a limited one. */
static json_t *listings[2][2];

/*
 * A listing takes room in a model's context, so it keeps only what a model needs of a property.
 * The bounds that matter are in the descriptions, and the others show in an error.
 */
static json_t *shorten(json_t *schema)
{
    static const char *const kept[] = {"type", "description", "enum", "required"};
    json_t *copy = json_object();
    for (size_t i = 0; i < ARRAY_LENGTH(kept); i++)
        if (json_has(schema, kept[i]))
            json_object_set(copy, kept[i], json_object_get(schema, kept[i]));

    static const char *const nested[] = {"items", "additionalProperties"};
    for (size_t i = 0; i < ARRAY_LENGTH(nested); i++)
        if (json_is_object(json_object_get(schema, nested[i])))
            json_object_set_new(copy, nested[i], shorten(json_object_get(schema, nested[i])));

    if (json_has(schema, "properties")) {
        json_t *properties = json_object();
        const char *name;
        json_t *property;
        json_object_foreach(json_object_get(schema, "properties"), name, property) {
            json_object_set_new(properties, name, shorten(property));
        }
        json_object_set_new(copy, "properties", properties);
    }
    return copy;
}

static int add_to_listings(const struct tool *tool, json_t *entry)
{
    for (int core_only = 0; core_only <= json_get_bool(tool->schema, "x-core"); core_only++) {
        for (int is_limited = 0; is_limited <= (tool->needs >= NEEDS_STARTED); is_limited++) {
            json_t **listing = &listings[core_only][is_limited];
            *listing = *listing ?: json_array();
            if (json_array_append(*listing, entry) < 0)
                return -1;
        }
    }
    return 0;
}

int tools_load(struct err *err)
{
    for (struct tool *tool = tools; tool < tools + ARRAY_LENGTH(tools); tool++) {
        char file[64];
        snprintf(file, sizeof(file), "tools/%s.json", tool->name);
        json_t *schema = tool->schema = schema_find(file);
        // clang-format off
        OWNED_JSON *entry = json_pack("{s:s, s:O, s:O, s:o, s:O}",
            "name", tool->name,
            "title", json_object_get(schema, "title"),
            "description", json_object_get(schema, "description"),
            "inputSchema", shorten(json_object_get(schema, "inputSchema")),
            "annotations", json_object_get(schema, "annotations"));
        // clang-format on
        if (add_to_listings(tool, entry) < 0)
            return err_set(err, ERR_INTERNAL, "schemas/%s is missing or incomplete.", file);
    }
    return 0;
}

json_t *tools_listing(bool core_only, bool is_limited)
{
    return listings[core_only][is_limited];
}

const struct tool *tool_find(const char *name, bool core_only, struct err *err)
{
    for (const struct tool *tool = tools; tool < tools + ARRAY_LENGTH(tools); tool++) {
        if (strcmp(tool->name, name) != 0)
            continue;
        if (!core_only || json_get_bool(tool->schema, "x-core"))
            return tool;
        err_set(err, ERR_NOT_FOUND, "Unknown tool \"%s\": this server runs with --tools core.",
                name);
        return NULL;
    }

    /* Other servers put the verb first: read_file. */
    char swapped[64] = "";
    const char *noun = strchr(name, '_');
    if (noun)
        snprintf(swapped, sizeof(swapped), "%s_%.*s", noun + 1, (int)(noun - name), name);
    struct text_nearest nearest = {.wanted = name};
    OWNED_BUF known = {0};
    size_t index;
    const json_t *entry;
    json_array_foreach(tools_listing(core_only, false), index, entry) {
        const char *other = json_get_string(entry, "name");
        nearest.wanted = strcmp(other, swapped) == 0 ? swapped : name;
        text_nearest_offer(&nearest, other);
        buf_printf(&known, "%s%s", index > 0 ? ", " : "", other);
    }
    if (nearest.best)
        err_set(err, ERR_NOT_FOUND, "Unknown tool \"%.100s\". Did you mean \"%s\"?", name,
                nearest.best);
    else
        err_set(err, ERR_NOT_FOUND, "Unknown tool \"%.100s\". Known: %s.", name,
                buf_string(&known));
    return NULL;
}

const char *tool_name(const struct tool *tool)
{
    return tool->name;
}

bool tool_changes(const struct tool *tool)
{
    return !json_get_bool(json_object_get(tool->schema, "annotations"), "readOnlyHint");
}

int tool_check_arguments(const struct tool *tool, json_t *given, json_t **out_arguments,
                         struct err *err)
{
    OWNED_JSON *arguments = given && !json_is_null(given) ? json_incref(given) : json_object();
    if (!arguments)
        return err_no_memory(err);

    /* Gemini adds this to every call. */
    json_object_del(arguments, "wait_for_previous");
    if (schema_check(json_object_get(tool->schema, "inputSchema"), &arguments,
                     SCHEMA_LENIENT | SCHEMA_DEFAULTS, NULL, err) < 0)
        return err_wrap(err, "Invalid arguments for %s", tool->name);
    *out_arguments = TAKE(arguments);
    return 0;
}

/* Any use of a sandbox's files waits for its import. Settings don't: it may need more room. */
static bool wants_pull(const struct tool *tool, const struct sandbox *sandbox)
{
    return tool->needs >= NEEDS_STARTED ||
           (sandbox->workspace.is_fresh && tool->handler != tool_sandbox_update &&
            tool->handler != tool_sandbox_control);
}

/* Whatever a limited token does is traced, since it may be in the hands of untrusted code. */
static int check_peek(const struct tool *tool, const struct call *call, struct err *err)
{
    if (call->changes)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Only a read-only tool can peek, and %s is not one.", tool->name);
    if (call->caller->is_limited)
        return err_set(err, ERR_DENIED, "A token that was made with --sandbox can't peek.");
    return 0;
}

static int run_peek(const struct tool *tool, struct call *call, struct err *err)
{
    const struct sandbox *sandbox = call->sandbox;
    if (call_claim_sandbox(call, err) < 0 || workspace_check_ready(call->sandbox, err) < 0)
        return -1;
    if (tool->needs >= NEEDS_STARTED ? sandbox->state != SANDBOX_STARTED
                                     : sandbox->state == SANDBOX_ARCHIVED)
        return err_set(err, ERR_CONFLICT,
                       "Sandbox \"%s\" is %s, and a peek wakes nothing. Start it first.",
                       sandbox->name, sandbox_state_name(sandbox->state));
    return tool->handler(call, err);
}

static int run_handler(const struct tool *tool, struct call *call, struct err *err)
{
    if (call->caller->is_limited && tool->needs < NEEDS_STARTED)
        return err_set(err, ERR_DENIED,
                       "This token can call only the command and file tools, in sandbox %s.",
                       call->caller->default_sandbox);
    if (call->is_peek && check_peek(tool, call, err) < 0)
        return -1;
    if (tool->needs != NEEDS_NOTHING && call_find_sandbox(call, err) < 0)
        return -1;
    if (call->sandbox && !call->is_peek && sandbox_is_running(call->sandbox))
        trace_prepare(call->sandbox);
    if (tool->needs == NEEDS_NOTHING || tool->needs == NEEDS_SANDBOX)
        return tool->handler(call, err);
    if (call->is_peek)
        return run_peek(tool, call, err);

    int result = 0;
    watch_call_begin(call->sandbox);
    if (wants_pull(tool, call->sandbox))
        result = call_pull_workspace(call, err);
    if (result == 0 && tool->needs >= NEEDS_STARTED)
        result = call_wake_sandbox(call, err);
    if (result == 0 && tool->needs == NEEDS_STEP)
        result = call_begin_step(call, err);
    if (result == 0 && fiber_is_cancelled())
        result = err_set(err, ERR_UNAVAILABLE, "The call was cancelled.");
    if (result == 0)
        result = tool->handler(call, err);
    if (tool->needs == NEEDS_STEP)
        call_end_step(call);
    watch_call_end(call->sandbox);
    return result;
}

static int report_restart(struct call *call, struct err *err)
{
    json_t *warnings = checks_warnings(call->sandbox, false);
    buf_append_string(&call->text, "\nThe sandbox was stopped, and has started again. It has its "
                                   "files, but earlier processes and named shells are gone.");
    call_print_warnings(call, warnings);
    return call_set(call, err, "{s:b, s:o}", "restarted", true, "warnings", warnings);
}

static int report_step(struct call *call, struct err *err)
{
    const char *failure = history_failure(call->sandbox);
    buf_printf(&call->text, "\n[step %" PRIu64 "]", call->step);
    if (failure)
        buf_printf(&call->text, "\nWarning: This step can't be undone: %s", failure);
    if (trace_failure(call->sandbox))
        buf_printf(&call->text, "\nWarning: The trace can't be kept at present: %s",
                   trace_failure(call->sandbox));
    return call_set(call, err, "{s:I}", "step", (json_int_t)call->step);
}

static size_t encoded_size(uint8_t byte)
{
    if (byte != '\0' && strchr("\"\\\b\f\n\r\t", byte))
        return 2;
    return byte < ' ' ? ESCAPE_BYTES_MAX : 1;
}

/* Only a flood of control characters gets here. The structured result stays whole. */
static void bound_text(struct buf *text)
{
    size_t encoded = 0;
    for (size_t at = 0; text->length * ESCAPE_BYTES_MAX > TEXT_ENCODED_MAX && at < text->length;
         at++) {
        encoded += encoded_size(text->data[at]);
        if (encoded > TEXT_ENCODED_MAX) {
            buf_truncate(text, at);
            buf_append_string(text, "\n[Cut here: ask again with a lower max_bytes.]");
            return;
        }
    }
}

static int run_and_advise(const struct tool *tool, struct call *call, struct err *err)
{
    int result = run_handler(tool, call, err);
    bool takes_paths = tool->needs >= NEEDS_STARTED || tool->handler == tool_sandbox_diff;
    OWNED_JSON *advice = takes_paths ? call_point_to_workspace(call) : NULL;
    if (advice && result < 0)
        return err_reword(err, "%s\n%s", err->message, json_string_value(advice));
    if (advice)
        json_array_append(call_warnings(call), advice);
    return result;
}

static int build_result(const struct tool *tool, struct call *call, struct err *err)
{
    call->changes = tool_changes(tool);
    call->began_ms = clock_monotonic_ms();
    call->deadline_ms = call->began_ms + RUNTIME_CALL_WAIT_MS;
    call->result = json_object();
    if (!call->result)
        return err_no_memory(err);
    if (caller_refresh(call->caller, call->runtime, err) < 0)
        return -1;
    if (run_and_advise(tool, call, err) < 0)
        return call->restarted ? err_reword(err,
                                            "%s (The sandbox was stopped, and has started "
                                            "again without its processes.)",
                                            err->message)
                               : -1;

    if (call->sandbox && call_set(call, err, "{s:s}", "sandbox", call->sandbox->id.text) < 0)
        return -1;
    if (call->step > 0 && report_step(call, err) < 0)
        return -1;
    if (call->restarted && report_restart(call, err) < 0)
        return -1;
    call_print_warnings(call, call->warnings);
    if (json_array_size(call->warnings) > 0)
        workspace_add_strings(call->result, "warnings", call->warnings, SIZE_MAX);
    return 0;
}

/*
 * A new reference to `value` with its strings masked. Parts of it may be a sandbox's own record.
 * Only service_call's "structured" has keys of a sandbox's choosing, and ours must stay as they
 * are.
 */
static json_t *masked(const struct mask *mask, json_t *value, bool with_keys)
{
    if (json_is_string(value)) {
        OWNED_BUF text = {0};
        buf_append(&text, json_string_value(value), json_string_length(value));
        if (!text.failed && !mask_apply(mask, text.data, text.length))
            return json_incref(value);
        return json_from_bytes(buf_span(&text));
    }

    OWNED_JSON *copy = json_copy(value);
    const char *key;
    size_t index;
    json_t *member;
    json_object_foreach(value, key, member) {
        OWNED_JSON *name = json_string(key);
        OWNED_JSON *shown = with_keys ? masked(mask, name, false) : json_incref(name);
        bool is_foreign = with_keys || strcmp(key, "structured") == 0;
        if (shown != name)
            json_object_del(copy, key);
        if (json_object_set_new(copy, json_string_value(shown), masked(mask, member, is_foreign)) <
            0)
            return NULL;
    }
    json_array_foreach(value, index, member) {
        if (json_array_set_new(copy, index, masked(mask, member, with_keys)) < 0)
            return NULL;
    }
    return TAKE(copy);
}

/* A sandbox's init can't tell whose disk is full, and the kernel names no fix. */
static void blame_host_disk(const struct call *call, struct err *err)
{
    if (call->runtime->disk_low && err->code == ERR_LIMIT &&
        (strstr(err->message, strerror(ENOSPC)) || strstr(err->message, strerror(EDQUOT))))
        err_record(err, ERR_LIMIT, "%s\nThe cause is not the sandbox's disk_mb. " RUNTIME_DISK_LOW,
                   err->message);
}

int tool_run(const struct tool *tool, struct call *call, json_t **out_result, struct err *err)
{
    int64_t began_us = clock_read_us(CLOCK_MONOTONIC);
    int result = build_result(tool, call, err);
    call_report_workspace(call, result < 0 ? err : NULL);
    metrics_count_call(tool->name, result < 0, clock_read_us(CLOCK_MONOTONIC) - began_us);
    /* Or else reading a trace to its end would never end. */
    if (tool->handler != tool_trace_read && !call->is_peek)
        call_trace(call, tool->name, result < 0 ? err : NULL);
    CLEANUP(mask_free) struct mask mask = {0};
    call_fill_mask(call, &mask);
    if (mask.values.failed || call->text.failed)
        return err_no_memory(err);
    if (result < 0) {
        call_report_departure(call, err);
        blame_host_disk(call, err);
        mask_apply(&mask, (uint8_t *)err->message, strlen(err->message));
        return -1;
    }

    mask_apply(&mask, call->text.data, call->text.length);
    bound_text(&call->text);
    // clang-format off
    *out_result = json_pack("{s:[{s:s, s:o}], s:o}",
        "content", "type", "text", "text", json_from_bytes(buf_span(&call->text)),
        "structuredContent",
            mask.values.length > 0 ? masked(&mask, call->result, false) : json_incref(call->result));
    // clang-format on
    if (call->images &&
        json_array_extend(json_object_get(*out_result, "content"), call->images) < 0)
        json_decref(TAKE(*out_result));
    return *out_result ? 0 : err_no_memory(err);
}
