/* The way of an event into a trace, and the events of a sandbox's life. */
#include <ctype.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/wire.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/standing.h"
#include "runtime/trace/redact.h"
#include "runtime/trace/state.h"

#define MEMBER_BYTES (4 * KIB)
#define OUTPUT_BYTES (32 * KIB) /* what commands.c keeps of a stream, if it all needs escaping */
#define LIST_BYTES (64 * KIB)
/* What a replay needs whole: within this, and within a part of the sandbox's limit. */
#define WHOLE_BYTES MIB
#define WHOLE_SHARE 6

static void remember_secrets(struct trace *trace, const json_t *names)
{
    size_t index;
    json_t *name;
    json_array_foreach(names, index, name) {
        trace->secret_names = trace->secret_names ?: json_array();
        if (!secret_is_listed(trace->secret_names, json_string_value(name)))
            json_array_append(trace->secret_names, name);
    }
}

static bool has_exposed(const json_t *secrets)
{
    for (size_t i = 0; i < json_array_size(secrets); i++)
        if (json_get_bool(json_array_get(secrets, i), "exposed"))
            return true;
    return false;
}

/* Only secrets that the owner may have, or a trace would confirm a guess at any other. */
void trace_fill_mask(struct trace *trace, struct mask *mask)
{
    const struct runtime *runtime = trace->all->runtime;
    if (!has_exposed(runtime->secrets) && !has_exposed(runtime->retired_secrets))
        return;

    CLEANUP(policy_free) struct policy policy = {0};
    CLEANUP(mask_free) struct mask plain = {0};
    struct err ignored;
    if (standing_resolve(&runtime->config, trace->standing, &policy, NULL, &ignored) == 0)
        secrets_add_to_mask(&plain, runtime, trace->owner->name, policy.secrets);
    secrets_add_to_mask(&plain, runtime, trace->owner->name, trace->secret_names);

    mask->values.failed |= plain.values.failed;
    struct wire values = wire_of(buf_span(&plain.values));
    for (struct span value; (value = wire_get_bytes(&values)).length > 0;)
        redact_learn(mask, value);
}

static struct redaction bounds_of(const struct series *series, const char *kind,
                                  const json_t *members)
{
    size_t whole_bytes = MIN(WHOLE_BYTES, series_limit_bytes(series) / WHOLE_SHARE);
    if (strcmp(kind, "call") == 0 && json_get_bool(members, "changing"))
        return (struct redaction){NULL, MEMBER_BYTES, "arguments", whole_bytes, NULL};
    if (strcmp(kind, "created") == 0)
        return (struct redaction){NULL, LIST_BYTES, "env", whole_bytes, NULL};
    if (strcmp(kind, "changes") == 0)
        return (struct redaction){NULL, MEMBER_BYTES, "changes", LIST_BYTES, NULL};
    return (struct redaction){.member_bytes = strcmp(kind, "exit") ? MEMBER_BYTES : OUTPUT_BYTES};
}

/* Whether a call's result has only a part of some output or file. */
static bool has_excerpts(const json_t *members)
{
    const json_t *result = json_object_get(members, "result");
    return json_get_bool(result, "truncated") ||
           json_get_integer(json_object_get(members, "arguments"), "offset") > 0 ||
           (json_has(result, "cursor") && !json_get_bool(members, "changing"));
}

/* Takes `members`. */
static void queue(struct series *series, uint64_t step, const char *kind, json_t *members)
{
    CLEANUP(mask_free) struct mask mask = {0};
    struct redaction redaction = bounds_of(series, kind, members);
    trace_fill_mask(series->trace, &mask);
    redaction.mask = &mask;
    redaction.excerpts = has_excerpts(members) ? "result" : NULL;
    OWNED_JSON *kept = redact_members(members, &redaction);
    json_decref(members);
    series_queue(series, step, kind, kept);
}

static void add(struct series *series, uint64_t step, const char *kind, json_t *members)
{
    if (!series) {
        json_decref(members);
        return;
    }
    queue(series, step, kind, members);
    series_flush(series);
}

/* Brings what the trace knows of the sandbox up to date. NULL if it has no trace. */
static struct series *series_of(struct sandbox *sandbox, enum series_kind kind)
{
    struct trace *trace = trace_of(sandbox);
    if (!trace)
        return NULL;
    remember_secrets(trace, sandbox->settings.secrets);
    trace->last_step = MAX(trace->last_step, history_last_step(sandbox));
    if (trace->standing != sandbox->standing) {
        /* The next header keeps it for when the sandbox's record is gone. */
        trace->series[SERIES_CALLS].wants_new_segment = true;
        json_decref(trace->standing);
        trace->standing = json_incref(sandbox->standing);
    }
    return &trace->series[kind];
}

/* The same by id, also for a deleted one. */
static struct series *find_series(struct runtime *runtime, const struct sandbox_id *id,
                                  enum series_kind kind)
{
    struct sandbox *sandbox = registry_find_id(runtime, id);
    if (sandbox)
        return series_of(sandbox, kind);
    struct trace *trace = trace_find(runtime->traces, id);
    return trace && trace->standing ? &trace->series[kind] : NULL;
}

json_t *trace_describe_error(const struct err *err)
{
    return json_pack("{s:s, s:o}", "code", err_code_name(err->code), "message",
                     json_from_bytes(span_of_string(err->message)));
}

void trace_add(struct sandbox *sandbox, uint64_t step, const char *kind, json_t *members)
{
    add(series_of(sandbox, SERIES_CALLS), step, kind, members);
}

void trace_add_traffic(struct runtime *runtime, const struct sandbox_id *id, const char *kind,
                       json_t *members)
{
    struct series *series = find_series(runtime, id, SERIES_TRAFFIC);
    add(series, series ? series->trace->last_step : 0, kind, members);
}

void trace_prepare(struct sandbox *sandbox)
{
    struct series *series = series_of(sandbox, SERIES_CALLS);
    if (series)
        series_prepare(series);
}

static void add_and_await(struct series *series, uint64_t step, const char *kind, json_t *members)
{
    add(series, step, kind, members);
    if (series)
        series_await(series);
}

void trace_add_call(struct sandbox *sandbox, uint64_t step, json_t *members, json_t *exit)
{
    struct series *series = series_of(sandbox, SERIES_CALLS);
    if (step > 0)
        json_object_set_new(members, "is_step", json_true());
    else
        step = history_last_step(sandbox);

    if (series && exit)
        queue(series, step, "call", members);
    else
        add_and_await(series, step, "call", members);
    if (exit)
        add_and_await(series, step, "exit", exit);
}

void trace_add_call_to(struct runtime *runtime, const char *owner, const struct sandbox_id *id,
                       json_t *members)
{
    struct series *series = find_series(runtime, id, SERIES_CALLS);
    if (series && strcmp(series->trace->owner->name, owner) != 0)
        series = NULL;
    add_and_await(series, series ? series->trace->last_step : 0, "call", members);
}

void trace_add_creation(struct sandbox *sandbox, json_t *origin)
{
    const struct sandbox_settings *settings = &sandbox->settings;
    OWNED_JSON *from = origin;
    // clang-format off
    json_t *members = json_pack("{s:i, s:s, s:s, s:s, s:s, s:s, s:s*, s:O*, s:O*, s:O*, s:f, s:I,"
                                " s:I, s:I, s:b, s:b, s:O*, s:O*, s:O*}",
        "version", TRACE_VERSION,
        "sandbox", sandbox->id.text,
        "name", sandbox->name,
        "image", machine_image_name(sandbox->machine),
        "image_fingerprint", machine_image_digest(sandbox->machine)
            ?: (sandbox->image.text[0] ? &sandbox->image : &sandbox->first_image)->text,
        "isolation", sandbox->isolation->name,
        "policy", json_get_string(sandbox->standing, "choice"),
        "repo", json_object_get(sandbox->clone, "repo"),
        "ref", json_object_get(sandbox->clone, "ref"),
        "env", sandbox->env,
        "cpus", settings->limits.cpus,
        "memory_mb", (json_int_t)settings->limits.memory_mb,
        "disk_mb", (json_int_t)settings->limits.disk_mb,
        "pids", (json_int_t)settings->limits.pids,
        "undo", settings->undo,
        "record", settings->record,
        "labels", settings->labels,
        "allow", settings->allow,
        "secrets", settings->secrets);
    // clang-format on
    if (json_get_bool(sandbox->machine, "docker"))
        json_object_set_new(members, "docker", json_true());
    if (settings->playback.text[0] != '\0')
        json_object_set_new(members, "playback", json_string(settings->playback.text));
    if (from && json_object_update_missing(members, from) < 0)
        json_decref(TAKE(members));
    add_and_await(series_of(sandbox, SERIES_CALLS), 0, "created", members);
}

void trace_add_clone(struct sandbox *sandbox, struct span printed)
{
    size_t digits = 0;
    while (digits < printed.length && isxdigit(printed.data[digits]))
        digits++;
    if (digits > 0)
        trace_add(sandbox, 0, "cloned",
                  json_pack("{s:o}", "commit", json_from_bytes(span_slice(printed, 0, digits))));
}

void trace_note_commands(struct sandbox *sandbox)
{
    struct trace *trace = trace_of(sandbox);
    if (trace)
        trace->may_have_commands = true;
}

struct trace_state trace_state_named(const char *name)
{
    struct trace_state state;
    snprintf(state.text, sizeof(state.text), "%s", name);
    return state;
}

bool trace_add_state(struct trace *trace, uint64_t step, const char *state,
                     const struct err *failure)
{
    if (strcmp(trace->state.text, state) == 0)
        return false;
    trace->state = trace_state_named(state);
    if (strcmp(state, "deleted") == 0)
        trace_mark_deleted(trace, clock_wall_ms());
    add(&trace->series[SERIES_CALLS], step, "state",
        json_pack("{s:s, s:o*}", "state", state, "error",
                  failure ? trace_describe_error(failure) : NULL));
    return true;
}

void trace_note_state(struct sandbox *sandbox)
{
    struct series *series = series_of(sandbox, SERIES_CALLS);
    if (!series)
        return;
    struct trace *trace = series->trace;
    if (trace->may_have_commands && init_link_is_open(sandbox->init))
        commands_adopt(sandbox);
    trace->may_have_commands = false;

    const char *state = sandbox->deleted ? "deleted" : sandbox_state_name(sandbox->state);
    bool has_failed = !sandbox->deleted && sandbox->state == SANDBOX_ERROR;
    bool is_news = trace_add_state(trace, history_last_step(sandbox), state,
                                   has_failed ? sandbox->failure : NULL);
    /* A deleted one's are closed when the sandbox is freed, which is after the call's event. */
    if (is_news && !sandbox->deleted && !sandbox_is_running(sandbox))
        for (size_t kind = 0; kind < SERIES_COUNT; kind++)
            series_close(&trace->series[kind]);
}

const char *trace_failure(const struct sandbox *sandbox)
{
    const struct trace *trace = sandbox->trace;
    if (!trace)
        return NULL;
    return trace->series[SERIES_CALLS].failure ?: trace->series[SERIES_TRAFFIC].failure;
}
