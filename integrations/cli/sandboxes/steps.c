#include "integrations/cli/sandboxes/steps.h"

#include <inttypes.h>

#include "runtime/base/text.h"

/* The most that trace_read takes. */
#define PAGE_BYTES (2 * MIB)
#define SUMMARY_BYTES_MAX 200

const char *steps_name_command(const char *command)
{
    if (!command)
        return "";
    if (strcmp(command, STEPS_SHELL_COMMAND) == 0)
        return "a shell";
    return strcmp(command, STEPS_SSH_COMMAND) == 0 ? "an SSH connection" : command;
}

void steps_append_command_line(struct buf *out, const json_t *arguments)
{
    const json_t *argv = json_object_get(arguments, "argv");
    buf_append_span(out, json_get_span(arguments, "command"));
    for (size_t i = 0; i < json_array_size(argv); i++) {
        buf_append_string(out, i > 0 ? " " : "");
        text_append_quoted(out, json_string_value(json_array_get(argv, i)) ?: "");
    }
}

static void append_command(struct buf *out, const json_t *arguments)
{
    OWNED_BUF line = {0};
    steps_append_command_line(&line, arguments);
    const char *command = buf_string(&line);
    const char *name = steps_name_command(command);
    buf_printf(out, "%s%s", name == command ? "$ " : "", name);
}

/* Of a call's arguments, those that say most about it. */
static void append_subject(struct buf *out, const json_t *arguments)
{
    static const char *const keys[] = {"command", "action", "path", "process", "code", "snapshot"};
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        if (json_get_string(arguments, keys[i]))
            buf_printf(out, " %s", json_get_string(arguments, keys[i]));
    if (json_has(arguments, "name") && !json_member_is(arguments, "name", "."))
        buf_printf(out, "%s%s", out->length > 0 && out->data[out->length - 1] == '/' ? "" : " ",
                   json_get_string(arguments, "name") ?: "");
    if (json_has(arguments, "step"))
        buf_printf(out, " to step %" PRId64, json_get_integer(arguments, "step"));
}

static json_t *describe_call(const json_t *event)
{
    const json_t *arguments = json_object_get(event, "arguments");
    const json_t *error = json_object_get(event, "error");
    bool is_rollback = json_member_is(event, "tool", "sandbox_rollback") && !error;
    OWNED_BUF text = {0};
    if (json_member_is(event, "tool", "exec")) {
        append_command(&text, arguments);
    } else {
        if (json_member_is(event, "tool", "sandbox_rollback"))
            buf_append_string(&text, json_has(arguments, "snapshot") ? "undo to snapshot" : "undo");
        else
            buf_append_string(&text, json_get_string(event, "tool") ?: "");
        append_subject(&text, arguments);
    }

    struct span summary = span_slice(buf_span(&text), 0, SUMMARY_BYTES_MAX);
    summary.length -= text_cut_tail(summary);
    return json_pack("{so sO* sO* sO*}", "summary", json_from_bytes(summary), "tool",
                     json_object_get(event, "tool"), "error", json_object_get(error, "code"),
                     "returned_to", is_rollback ? json_object_get(arguments, "step") : NULL);
}

/* What an event adds to its step, or NULL. */
static json_t *describe(const json_t *event)
{
    if (json_member_is(event, "kind", "created"))
        return json_pack("{ss}", "summary", "created");
    if (json_member_is(event, "kind", "changes"))
        return json_pack("{sI}", "changes", (json_int_t)json_get_integer(event, "total"));
    if (json_member_is(event, "kind", "exit"))
        return json_pack("{sO* sO*}", "status", json_object_get(event, "status"), "exit_code",
                         json_object_get(event, "exit_code"));
    return json_get_bool(event, "is_step") ? describe_call(event) : NULL;
}

/* Events come nearly in the order of their steps, so the place is near the end. */
static int add_event(json_t *steps, const json_t *event, struct err *err)
{
    OWNED_JSON *members = describe(event);
    if (!members)
        return 0;
    int64_t number = json_get_integer(event, "step");
    size_t place = json_array_size(steps);
    while (place > 0 && json_get_integer(json_array_get(steps, place - 1), "step") >= number)
        place--;

    const json_t *there = json_array_get(steps, place);
    if ((!there || json_get_integer(there, "step") != number) &&
        json_array_insert_new(steps, place,
                              json_pack("{sI sO* ss}", "step", (json_int_t)number, "time",
                                        json_object_get(event, "time"), "summary",
                                        "between calls")) < 0)
        return err_no_memory(err);
    return json_object_update(json_array_get(steps, place), members) < 0 ? err_no_memory(err) : 0;
}

int steps_read(struct session *session, const char *sandbox, json_t **out_steps, struct err *err)
{
    OWNED_JSON *events = json_array();
    OWNED_JSON *steps = json_array();
    if (session_peek_all(session, "trace_read",
                         json_pack("{ss si}", "sandbox", sandbox, "max_bytes", (int)PAGE_BYTES),
                         "events", events, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(events); i++)
        if (add_event(steps, json_array_get(events, i), err) < 0)
            return -1;
    *out_steps = TAKE(steps);
    return 0;
}

const json_t *steps_find(const json_t *steps, int64_t number)
{
    for (size_t i = json_array_size(steps); i-- > 0;)
        if (json_get_integer(json_array_get(steps, i), "step") == number)
            return json_array_get(steps, i);
    return NULL;
}
