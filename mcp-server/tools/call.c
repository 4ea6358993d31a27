#include "mcp-server/tools/call.h"

#include <stdarg.h>

#include "mcp-server/runner/relayed.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/job.h"
#include "runtime/sandbox/standing.h"
#include "runtime/services/services.h"

/* Even if waking the sandbox took all of the call's time. */
#define WAIT_MIN_MS 500
#define CHOICES_MAX 20

uint32_t call_wait_ms(const struct call *call, uint32_t usual_ms)
{
    if (json_has(call->arguments, "wait_seconds"))
        return (uint32_t)(json_get_number(call->arguments, "wait_seconds") * 1000);
    return (uint32_t)MIN(usual_ms, MAX(call->deadline_ms - clock_monotonic_ms(), WAIT_MIN_MS));
}

void call_free(struct call *call)
{
    sandbox_release(&call->sandbox);
    json_decref(call->arguments);
    json_decref(call->result);
    json_decref(call->images);
    json_decref(call->warnings);
    json_decref(call->workspace_news);
    buf_free(&call->text);
}

int call_set(struct call *call, struct err *err, const char *format, ...)
{
    json_error_t error;
    va_list arguments;
    va_start(arguments, format);
    json_t *members = json_vpack_ex(&error, 0, format, arguments);
    va_end(arguments);
    if (!members)
        return err_set(err, ERR_INTERNAL, "build the result: %s", error.text);
    return json_object_update_new(call->result, members) < 0 ? err_no_memory(err) : 0;
}

void call_print_warnings(struct call *call, const json_t *warnings)
{
    size_t index;
    const json_t *warning;
    json_array_foreach(warnings, index, warning) {
        buf_printf(&call->text, "\nWarning: %s", json_string_value(warning));
    }
}

void call_fill_mask(const struct call *call, struct mask *mask)
{
    secrets_add_to_mask(mask, call->runtime, call->caller->owner, call->caller->policy.secrets);
    if (call->sandbox)
        secrets_add_to_mask(mask, call->runtime, call->caller->owner,
                            call->sandbox->settings.secrets);
}

static void suggest_nearest(const json_t *names, const char *wanted, struct err *err)
{
    struct text_nearest nearest = {.wanted = wanted};
    size_t index;
    const json_t *name;
    json_array_foreach(names, index, name) {
        struct sandbox_id id;
        if (json_is_string(name) && sandbox_id_parse(json_string_value(name), &id) < 0)
            text_nearest_offer(&nearest, json_string_value(name));
    }
    if (nearest.best)
        err_record_message(err, "%s Did you mean \"%s\"?", err->message, nearest.best);
}

/* Adds the caller's sandboxes to the error's message. `wanted` may be NULL. */
static int list_choices(const struct call *call, const char *wanted, struct err *err)
{
    OWNED_JSON *all = call_list_names(call);
    const json_t *names = json_object_get(all, "names");
    size_t count = (size_t)json_get_integer(all, "count");
    if (!all)
        return -1;
    if (count == 0)
        return err_reword(err, "%s You have none: call sandbox_create.", err->message);
    if (wanted)
        suggest_nearest(names, wanted, err);

    OWNED_BUF text = {0};
    /* The newest are the likeliest to be meant. */
    size_t first = json_array_size(names) - MIN(json_array_size(names), CHOICES_MAX);
    for (size_t i = first; i < json_array_size(names); i++)
        buf_printf(&text, "%s%s", i > first ? ", " : "",
                   json_string_value(json_array_get(names, i)) ?: "");
    if (count > CHOICES_MAX)
        buf_printf(&text, " and %zu more (see sandbox_list)", count - CHOICES_MAX);
    return err_reword(err, "%s Existing: %s.", err->message, buf_string(&text));
}

int call_check_policy(const struct call *call, bool (*test)(const json_t *, const json_t *),
                      struct err *err)
{
    const char *choice = json_get_string(call->sandbox->standing, "choice");
    if (test(call->caller->standing, call->sandbox->standing))
        return 0;
    return err_set(
        err, ERR_DENIED,
        "Sandbox \"%s\" was created %s%s, and this connection works under another policy. "
        "Its user can connect %s. Otherwise, create a sandbox of your own with sandbox_create.",
        call->sandbox->name, choice ? "with --policy " : "without --policy", choice ?: "",
        choice ? "with the same flag" : "without it");
}

int call_claim_sandbox(struct call *call, struct err *err)
{
    if (call_check_policy(call, standing_includes, err) < 0)
        return -1;
    if (caller_is_kept_out(call->caller, call->sandbox))
        return err_set(err, ERR_DENIED,
                       "Sandbox \"%s\" works under policy \"%s\", and this token under another. "
                       "Use the token that made it, or create a sandbox with sandbox_create.",
                       call->sandbox->name,
                       standing_bound(&call->runtime->config, call->sandbox->standing));
    if (call->caller->is_limited || call->is_peek)
        return 0;
    return sandbox_follow(call->sandbox, call->caller->standing, err);
}

int call_wake_sandbox(struct call *call, struct err *err)
{
    /* A call that has made the default sandbox may have spent all its time on that. */
    if (call->sandbox->state == SANDBOX_CREATING && call->deadline_ms > 0 &&
        sandbox_await_turn(call->sandbox, call->deadline_ms, err) < 0)
        return -1;
    if (call_claim_sandbox(call, err) < 0 || workspace_check_ready(call->sandbox, err) < 0 ||
        sandbox_wake(call->sandbox, &call->caller->policy, &call->restarted, err) < 0)
        return -1;
    services_await(call->sandbox, call->deadline_ms ?: clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS);
    return 0;
}

static int find_only_sandbox(struct call *call, const char *name, struct err *err)
{
    const char *id = call->caller->default_sandbox;
    struct sandbox *sandbox = registry_find(call->runtime, call->caller->owner, name ?: id);
    if (!sandbox || strcmp(sandbox->id.text, id) != 0)
        return err_set(err, ERR_DENIED, "This token works only in sandbox %s.", id);
    if (call_locate(call, id, &call->sandbox, err) < 0)
        return -1;
    return call->sandbox ? 0 : err_set(err, ERR_NOT_FOUND, "Sandbox %s has been deleted.", id);
}

int call_find_sandbox(struct call *call, struct err *err)
{
    const char *name = json_get_string(call->arguments, "sandbox");
    if (call->caller->is_limited)
        return find_only_sandbox(call, name, err);
    if (!name && call->caller->has_created) {
        err_set(err, ERR_INVALID_ARGUMENT,
                "\"sandbox\" is required, now that you have called sandbox_create.");
        return list_choices(call, NULL, err);
    }

    const char *wanted = name ?: caller_default_sandbox(call->caller, call->runtime);
    if (call_locate(call, wanted, &call->sandbox, err) < 0)
        return -1;
    if (call->sandbox)
        return call_check_policy(call, standing_oversees, err);
    if (name || call->is_peek) {
        err_set(err, ERR_NOT_FOUND, "No sandbox named \"%s\".", wanted);
        return list_choices(call, wanted, err);
    }

    OWNED_JSON *arguments = json_pack("{s:s}", "name", wanted);
    if (!arguments)
        return err_no_memory(err);
    int result = call_create_sandbox(call, arguments, false, err);

    /* Another call may have made it while this one asked about the workspace. */
    if (result == 0 || err->code != ERR_CONFLICT || call->sandbox)
        return result;
    if (call_locate(call, wanted, &call->sandbox, err) < 0)
        return -1;
    return call->sandbox ? call_check_policy(call, standing_oversees, err) : -1;
}

json_t *call_listening_ports(const struct call *call, struct buf *sentence)
{
    OWNED_BUF reply = {0};
    struct init_status status;
    struct err ignored;
    json_t *ports = json_array();
    if (job_status(call->sandbox->init, true, &reply, &status, &ignored) < 0)
        return ports;

    buf_append_string(sentence, status.port_count > 0 ? "Ports in use:" : "No port is in use");
    for (uint32_t i = 0; i < status.port_count; i++) {
        buf_printf(sentence, "%s %u", i > 0 ? "," : "", status.ports[i]);
        json_array_append_new(ports, json_integer(status.ports[i]));
    }
    buf_append_byte(sentence, '.');
    return ports;
}

int call_explain_file_job(const struct call *call, const struct init_output *output,
                          struct err *err)
{
    const struct sandbox *sandbox = call->sandbox;
    switch (output->state) {
    case INIT_JOB_RUNNING:
    case INIT_JOB_TIMED_OUT:
        return err_set(err, ERR_UNAVAILABLE,
                       "The file operation took more than %d s. Try less at once, or use exec.",
                       RUNTIME_CALL_WAIT_MS / 1000);
    case INIT_JOB_OUT_OF_MEMORY:
        return err_set(err, ERR_LIMIT,
                       "The sandbox ran out of its %llu MB of memory. Raise memory_mb with "
                       "sandbox_update.",
                       (unsigned long long)sandbox->settings.limits.memory_mb);
    case INIT_JOB_DISK_FULL:
        return err_set(err, ERR_LIMIT,
                       "The sandbox's disk is full. Delete files, or raise disk_mb with "
                       "sandbox_update.");
    default:
        return err_set(err, ERR_UNAVAILABLE,
                       "The file operation was ended inside the sandbox (exit code %u). Try again.",
                       output->exit_code);
    }
}

static int collect(const struct call *call, const struct job *job, size_t max_bytes,
                   struct buf *out_reply, struct err *err)
{
    struct init_read read = {.max_bytes = INIT_CHUNK_MAX, .wait_ms = RUNTIME_CALL_WAIT_MS};
    for (;;) {
        OWNED_BUF reply = {0};
        struct init_output output;
        if (job_read(job, read, &reply, &output, err) < 0)
            return -1;
        if (output.total_bytes > max_bytes ||
            output.out.head.length > max_bytes - out_reply->length)
            return init_link_garbled(err);
        buf_append_span(out_reply, output.out.head);

        bool ended = output.state == INIT_JOB_EXITED && output.exit_code == 0;
        if (ended && output.cursor >= output.total_bytes)
            return out_reply->failed ? err_no_memory(err) : 0;
        if (output.out.head.length == 0 || (!ended && output.state != INIT_JOB_RUNNING))
            return call_explain_file_job(call, &output, err);
        read.cursor = output.cursor;
    }
}

int call_run_file_job(struct call *call, struct span request, struct span content,
                      size_t max_reply_bytes, struct buf *out_reply, struct err *err)
{
    OWNED_BUF input = {0};
    buf_append_span(&input, request);
    buf_append_span(&input, content);
    if (input.failed)
        return err_no_memory(err);

    struct init_start start = {.request = call->id,
                               .kind = INIT_JOB_FILES,
                               .flags = INIT_START_CLOSE_INPUT,
                               .timeout_ms = RUNTIME_CALL_WAIT_MS,
                               .input = buf_span(&input)};
    OWNED_JOB job = {0};
    if (job_start(call->sandbox, start, &job, err) < 0)
        return -1;

    /* Init keeps a job that made a change, so that a repeat of the call finds it. */
    int result = collect(call, &job, max_reply_bytes, out_reply, err);
    if (result < 0 || !call->changes)
        job_forget(&job);
    return result;
}
