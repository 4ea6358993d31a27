/* Which traces there are, and whose. It is all learned from the files, at each start. */
#include <search.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/launcher/traces.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/standing.h"
#include "runtime/trace/state.h"

/* What a trace counts as beside its lines, which bounds their number too. */
#define OVERHEAD_BYTES (32 * KIB)

static int compare_ids(const void *a, const void *b)
{
    return strcmp(((const struct sandbox_id *)a)->text, ((const struct sandbox_id *)b)->text);
}

struct trace *trace_find(struct traces *all, const struct sandbox_id *id)
{
    struct trace **found = tfind(id, &all->by_id, compare_ids);
    return found ? *found : NULL;
}

static struct trace_owner *find_owner(struct traces *all, const char *name)
{
    list_for_each(struct trace_owner, owner, &all->owners, link)
        if (strcmp(owner->name, name) == 0)
            return owner;
    return NULL;
}

static uint64_t weight_of(const struct trace *trace, size_t kind)
{
    return trace->series[kind].bytes + (kind == SERIES_CALLS ? OVERHEAD_BYTES : 0);
}

static void leave_owner(struct trace *trace)
{
    struct trace_owner *owner = TAKE(trace->owner);
    if (!owner)
        return;
    for (size_t kind = 0; kind < SERIES_COUNT; kind++) {
        owner->bytes[kind] -= weight_of(trace, kind);
        trace->all->bytes[kind] -= weight_of(trace, kind);
    }
    list_remove(&trace->link);
    if (list_is_empty(&owner->traces)) {
        list_remove(&owner->link);
        free(owner);
    }
}

static int join_owner(struct trace *trace, const char *name)
{
    struct trace_owner *owner = find_owner(trace->all, name);
    if (owner && owner == trace->owner)
        return 0;
    if (!owner) {
        owner = calloc(1, sizeof(*owner));
        if (!owner)
            return -1;
        snprintf(owner->name, sizeof(owner->name), "%s", name);
        list_init(&owner->traces);
        list_append(&trace->all->owners, &owner->link);
    }

    leave_owner(trace);
    trace->owner = owner;
    list_append(&owner->traces, &trace->link);
    for (size_t kind = 0; kind < SERIES_COUNT; kind++) {
        owner->bytes[kind] += weight_of(trace, kind);
        trace->all->bytes[kind] += weight_of(trace, kind);
    }
    return 0;
}

static void trace_free(struct trace *trace)
{
    tdelete(trace, &trace->all->by_id, compare_ids);
    leave_owner(trace);
    for (size_t kind = 0; kind < SERIES_COUNT; kind++) {
        struct series *series = &trace->series[kind];
        series_close(series);
        buf_free(&series->pending);
        free(series->segments);
        free(series->failure);
    }
    json_decref(trace->standing);
    json_decref(trace->secret_names);
    free(trace);
}

static struct trace *trace_new(struct traces *all, const struct sandbox_id *id, const char *owner)
{
    struct trace *trace = malloc(sizeof(*trace));
    if (!trace)
        return NULL;
    *trace = (struct trace){.id = *id, .all = all};
    for (size_t kind = 0; kind < SERIES_COUNT; kind++)
        trace->series[kind] = (struct series){.trace = trace, .kind = kind, .fd = -1};
    fiber_queue_init(&trace->progressed);
    list_init(&trace->followers);
    list_init(&trace->changes);
    if (tsearch(trace, &all->by_id, compare_ids) && join_owner(trace, owner) == 0)
        return trace;
    trace_free(trace);
    return NULL;
}

static int identify(struct trace *trace, const char *owner, const char *name, json_t *standing)
{
    snprintf(trace->name, sizeof(trace->name), "%s", name);
    json_decref(trace->standing);
    trace->standing = json_incref(standing);
    return join_owner(trace, owner);
}

struct trace *trace_of(struct sandbox *sandbox)
{
    struct traces *all = sandbox->runtime->traces;
    /* One without an owner is a tombstone, whose trace is that of a deleted sandbox already. */
    if (sandbox->trace || !all || sandbox->owner[0] == '\0' || sandbox->has_left)
        return sandbox->trace;

    struct trace *trace =
        trace_find(all, &sandbox->id) ?: trace_new(all, &sandbox->id, sandbox->owner);
    if (!trace || identify(trace, sandbox->owner, sandbox->name, sandbox->standing) < 0)
        return NULL;
    trace->deleted_ms = 0;
    return sandbox->trace = trace_hold(trace);
}

void trace_mark_deleted(struct trace *trace, int64_t wall_ms)
{
    trace->deleted_ms = wall_ms;
    list_remove(&trace->link);
    list_append(&trace->owner->traces, &trace->link);
}

struct trace *trace_hold(struct trace *trace)
{
    if (trace)
        trace->holders++;
    return trace;
}

void trace_let_go(struct trace **trace)
{
    struct trace *held = TAKE(*trace);
    if (!held || --held->holders > 0)
        return;
    for (size_t kind = 0; kind < SERIES_COUNT; kind++)
        series_close(&held->series[kind]);
    fiber_wake_all(&held->all->review_wanted);
}

void trace_release(struct sandbox *sandbox)
{
    if (sandbox->trace && sandbox->trace->deleted_ms == 0)
        trace_mark_deleted(sandbox->trace, clock_wall_ms());
    trace_let_go(&sandbox->trace);
}

bool trace_is_kept(struct runtime *runtime, const struct sandbox_id *id)
{
    return !runtime->traces || trace_find(runtime->traces, id);
}

/* Nobody finds it from the start. The head goes last, so that a crash leaves no orphan. */
void trace_remove(struct trace *trace)
{
    egress_forget_recording(trace->all->runtime, &trace->id);
    tdelete(trace, &trace->all->by_id, compare_ids);
    for (size_t kind = SERIES_COUNT; kind-- > 0;)
        while (trace->series[kind].count > 0)
            segment_remove(&trace->series[kind], trace->series[kind].count - 1);
    trace_free(trace);
}

bool trace_find_deleted(struct runtime *runtime, const char *owner, const char *id_or_name,
                        struct trace_subject *out_subject)
{
    struct traces *all = runtime->traces;
    while (!all->is_loaded)
        fiber_wait(&all->loaded, FIBER_FOREVER);
    struct trace_owner *found_owner = find_owner(all, owner);
    if (!found_owner)
        return false;

    const struct trace *found = NULL;
    list_for_each(struct trace, trace, &found_owner->traces, link)
        if ((strcmp(trace->name, id_or_name) == 0 || strcmp(trace->id.text, id_or_name) == 0) &&
            (!found || trace->deleted_ms >= found->deleted_ms) && trace_find(all, &trace->id))
            found = trace;
    if (!found)
        return false;
    *out_subject = (struct trace_subject){.id = found->id, .standing = found->standing};
    memcpy(out_subject->name, found->name, sizeof(found->name));
    return true;
}

static int read_header(struct series *series, uint32_t number, json_t **out_header, struct err *err)
{
    OWNED_FD fd = -1;
    if (segment_open(series, number, false, &fd, err) < 0)
        return -1;
    return trace_file_header(fd, out_header, err);
}

/* Leaves `out_standing` alone if no later segment has one. A crash may leave the last one empty. */
static int read_latest_standing(struct series *series, json_t **out_standing, struct err *err)
{
    for (size_t i = series->count; !*out_standing && i-- > 1 && i < series->count;) {
        OWNED_JSON *header = NULL;
        if (read_header(series, series->segments[i].number, &header, err) < 0)
            return -1;
        *out_standing = json_incref(json_object_get(header, "standing"));
    }
    return 0;
}

static int read_identity(struct trace *trace, struct err *err)
{
    OWNED_JSON *header = NULL;
    OWNED_JSON *latest = NULL;
    if (read_header(&trace->series[SERIES_CALLS], 0, &header, err) < 0 ||
        read_latest_standing(&trace->series[SERIES_CALLS], &latest, err) < 0)
        return -1;

    const char *owner = json_get_string(header, "owner");
    const char *name = json_get_string(header, "name");
    json_t *standing = json_object_get(header, "standing");
    if (!owner || !name || !json_is_object(standing))
        return err_set(err, ERR_INTERNAL, "Its first line is damaged.");
    OWNED_JSON *followed = standing_follow(standing, latest ?: standing);
    return !followed || identify(trace, owner, name, followed) < 0 ? err_no_memory(err) : 0;
}

/* A trace whose owner can't be learned is nobody's to read, and expires as any other. */
static void keep_main(void *context)
{
    struct traces *all = context;
    OWNED_BUF ids = {0};
    struct trace_owner *nobody = find_owner(all, "");
    if (nobody)
        list_for_each(struct trace, trace, &nobody->traces, link)
            buf_append(&ids, &trace->id, sizeof(trace->id));

    for (size_t at = 0; at < buf_span(&ids).length; at += sizeof(struct sandbox_id)) {
        struct trace *trace = trace_find(all, (const struct sandbox_id *)(ids.data + at));
        struct err err;
        if (trace && trace->series[SERIES_CALLS].bytes > 0 && read_identity(trace, &err) < 0)
            log_line("read the trace of %s: %s", trace->id.text, err.message);
    }
    buf_free(&ids);
    all->is_loaded = true;
    fiber_wake_all(&all->loaded);
    retention_run(all);
}

static int compare_ages(const void *a, const void *b)
{
    const struct trace_file *first = a;
    const struct trace_file *second = b;
    return (first->modified_ms > second->modified_ms) - (first->modified_ms < second->modified_ms);
}

/* The last thing that was written among a sandbox's calls is its deletion. */
static int add_file(struct traces *all, const struct trace_file *file)
{
    if (file->serial / SERIES_COUNT > SEGMENT_NUMBER_MAX)
        return 0;
    struct trace *trace = trace_find(all, &file->sandbox) ?: trace_new(all, &file->sandbox, "");
    if (!trace)
        return -1;
    struct series *series = &trace->series[file->serial % SERIES_COUNT];
    struct segment *segment = segment_add(series, file->serial / SERIES_COUNT);
    if (!segment)
        return -1;
    segment_resize(series, segment, file->bytes);
    if (series->kind == SERIES_CALLS || trace->deleted_ms == 0)
        trace_mark_deleted(trace, MAX(file->modified_ms, 1));
    return 0;
}

/* Before anyone is served, since to a client these sandboxes are gone already. */
static int finish_deletions(struct runtime *runtime, struct err *err)
{
    OWNED_SANDBOX_LIST all = {0};
    if (registry_snapshot(runtime, &all, err) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++) {
        const struct sandbox *sandbox = all.items[i];
        if (sandbox->owner[0] != '\0')
            continue;
        HELD_TRACE *trace = trace_hold(trace_find(runtime->traces, &sandbox->id));
        if (!trace || trace->series[SERIES_CALLS].bytes == 0)
            continue;
        trace->last_step = history_last_step(sandbox);
        if (read_identity(trace, err) < 0 || trace_recover_deletion(trace, err) < 0)
            log_line("end the trace of %s: %s", sandbox->id.text, err->message);
    }
    return 0;
}

int trace_start(struct runtime *runtime, struct err *err)
{
    OWNED_BUF list = {0};
    if (launcher_fetch(runtime->launcher, &(struct launcher_request){.op = LAUNCHER_TRACE_LIST},
                       &list, err) < 0)
        return -1;
    struct traces *all = runtime->traces = calloc(1, sizeof(*all));
    if (!all)
        return err_no_memory(err);
    all->runtime = runtime;
    list_init(&all->owners);
    list_init(&all->open_series);
    fiber_queue_init(&all->loaded);
    fiber_queue_init(&all->review_wanted);

    struct trace_file *files = (void *)list.data;
    size_t count = list.length / sizeof(*files);
    if (count > 0)
        qsort(files, count, sizeof(*files), compare_ages);
    for (size_t i = 0; i < count; i++)
        if (add_file(all, &files[i]) < 0)
            return err_no_memory(err);

    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link) {
        struct trace *trace = trace_of(sandbox);
        if (!trace && sandbox->owner[0] != '\0')
            return err_no_memory(err);
        if (trace) {
            trace->state = trace_state_named(sandbox_state_name(sandbox->state));
            trace->last_step = history_last_step(sandbox);
            trace->may_have_commands = sandbox_is_running(sandbox);
        }
    }
    /* The launcher of a host that can run no sandbox opens no file, and then none may go. */
    all->is_loaded = runtime->facts.blocker[0] != '\0';
    if (all->is_loaded)
        return 0;
    return finish_deletions(runtime, err) ?: fiber_start(keep_main, all, NULL, err);
}
