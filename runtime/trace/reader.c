/* Reading a trace: its two series merged by time, a page at a time. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/json/scan.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/job.h"
#include "runtime/trace/redact.h"
#include "runtime/trace/state.h"

#define SETTLE_MS 20000
/* The loop serves nobody else meanwhile. */
#define SCAN_MAX_BYTES (8 * MIB)
/* Half of what a client of ours will parse. */
#define PAGE_VALUES_MAX (JSON_VALUES_MAX / 2)

struct place {
    uint64_t number;
    uint64_t offset;
};

/* One series, and the next thing in it. */
struct source {
    struct series *series;
    struct place place; /* of that thing */
    struct place after;
    struct trace_scanner scanner;
    enum {
        NEXT_UNKNOWN,
        NEXT_LINE,
        NEXT_GAP,
        NEXT_DAMAGE,
        NEXT_NONE
    } next;
    struct span line;
    struct trace_stamp stamp; /* for a gap or damage, that of a neighbour */
};

struct reading {
    struct source sources[SERIES_COUNT];
    const struct trace_query *query;
    json_t *events;
    size_t bytes;
    size_t values;
};

static void reading_free(struct reading *reading)
{
    for (size_t kind = 0; kind < SERIES_COUNT; kind++)
        trace_scanner_close(&reading->sources[kind].scanner);
    json_decref(reading->events);
}

/* Opens the segment of `place`, or finds a gap there, or the end. */
static int enter(struct source *source, struct err *err)
{
    for (uint64_t number = source->place.number;; number++) {
        const struct segment *segment = segment_from(source->series, (uint32_t)number);
        if (!segment) {
            source->next = NEXT_NONE;
            return 0;
        }
        number = segment->number;
        if (segment_open(source->series, segment->number, false, &source->scanner.fd, err) < 0) {
            if (err->errnum == ENOENT)
                continue;
            return -1;
        }

        OWNED_JSON *header = NULL;
        if (trace_file_header(source->scanner.fd, &header, err) < 0)
            return -1;
        if (json_get_string(header, "time")) {
            source->stamp.step = (uint64_t)json_get_integer(header, "step");
            snprintf(source->stamp.time.text, sizeof(source->stamp.time.text), "%s",
                     json_get_string(header, "time"));
        }
        source->after = source->place;
        if (number != source->place.number) {
            source->after = (struct place){number, 0};
            source->next = NEXT_GAP;
        }
        source->scanner.offset = source->after.offset;
        return 0;
    }
}

static int look_ahead(struct source *source, struct err *err)
{
    while (source->next == NEXT_UNKNOWN) {
        if (source->scanner.fd < 0) {
            if (enter(source, err) < 0)
                return -1;
            continue;
        }
        int found = trace_scanner_next(&source->scanner, &source->line, err);
        if (found < 0)
            return -1;
        source->after.offset = source->scanner.offset;

        if (found == 0 && segment_from(source->series, (uint32_t)source->place.number + 1)) {
            trace_scanner_close(&source->scanner);
            source->place = (struct place){source->place.number + 1, 0};
        } else if (found == 0) {
            source->next = NEXT_NONE;
        } else if (!trace_line_peek(source->line, &source->stamp)) {
            source->next = NEXT_DAMAGE;
        } else if (strcmp(source->stamp.kind, TRACE_HEADER) != 0) {
            source->next = NEXT_LINE;
        } else {
            source->place = source->after;
        }
    }
    return 0;
}

static json_t *describe_loss(const struct source *source)
{
    // clang-format off
    return json_pack("{s:I, s:s, s:o, s:s, s:s}",
        "step", (json_int_t)source->stamp.step,
        "kind", "dropped",
        "time", json_from_bytes(span_of_string(source->stamp.time.text)),
        "reason", source->next == NEXT_GAP ? "retention" : "damaged",
        "of", series_name(source->series));
    // clang-format on
}

static json_t *parse_event(const struct source *source, size_t max_bytes)
{
    OWNED_JSON *event = NULL;
    struct err ignored;
    if (source->next != NEXT_LINE || json_parse(source->line, &event, &ignored) < 0)
        return describe_loss(source);
    if (source->line.length <= max_bytes)
        return TAKE(event);
    static const struct mask no_mask;
    return redact_members(event,
                          &(struct redaction){.mask = &no_mask, .member_bytes = max_bytes / 2});
}

/* Returns 1 if the page has room for the source's next thing, or has no use for it. */
static int take(struct reading *reading, const struct source *source, struct err *err)
{
    const struct trace_query *query = reading->query;
    if (source->next == NEXT_LINE && query->kind && strcmp(source->stamp.kind, query->kind) != 0 &&
        strcmp(source->stamp.kind, "dropped") != 0)
        return 1;

    struct json_scan scan = {0};
    struct span line = source->next == NEXT_LINE ? source->line : span_of("", 0);
    json_scan_feed(&scan, line);
    reading->bytes += MAX(line.length + 1, 128);
    reading->values += MAX(scan.values, 8);
    if (json_array_size(reading->events) > 0 &&
        (reading->bytes > query->max_bytes || reading->values > PAGE_VALUES_MAX))
        return 0;
    if (json_array_append_new(reading->events, parse_event(source, query->max_bytes)) < 0)
        return err_no_memory(err);
    return 1;
}

/* Returns 1 if there is more. */
static int fill_page(struct reading *reading, struct err *err)
{
    for (uint64_t scanned = 0;;) {
        struct source *first = NULL;
        for (size_t kind = 0; kind < SERIES_COUNT; kind++) {
            struct source *source = &reading->sources[kind];
            if (look_ahead(source, err) < 0)
                return -1;
            if (source->next != NEXT_NONE &&
                (!first || strcmp(source->stamp.time.text, first->stamp.time.text) < 0))
                first = source;
        }
        if (!first)
            return 0;

        int taken = scanned < SCAN_MAX_BYTES ? take(reading, first, err) : 0;
        if (taken <= 0)
            return taken < 0 ? -1 : 1;
        scanned += first->next == NEXT_LINE ? first->line.length : 0;
        first->place = first->after;
        first->next = NEXT_UNKNOWN;
    }
}

/* A cursor is each source's segment and offset, with dots between. */
static int parse_cursor(struct reading *reading, const char *cursor, struct err *err)
{
    char copy[128];
    snprintf(copy, sizeof(copy), "%s", cursor);
    char *rest = copy;
    bool is_valid = true;
    for (size_t kind = 0; kind < SERIES_COUNT && is_valid; kind++) {
        struct place *place = &reading->sources[kind].place;
        is_valid = text_parse_u64(strsep(&rest, ".") ?: "", &place->number) == 0 &&
                   text_parse_u64(strsep(&rest, ".") ?: "", &place->offset) == 0 &&
                   place->number < INT32_MAX && place->offset < INT64_MAX / 2;
    }
    if (is_valid && !rest)
        return 0;
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "\"cursor\" must be as an earlier trace_read gave it. Leave it out to read from "
                   "the start.");
}

static json_t *format_cursor(const struct reading *reading)
{
    const struct place *calls = &reading->sources[SERIES_CALLS].place;
    const struct place *traffic = &reading->sources[SERIES_TRAFFIC].place;
    return json_sprintf("%" PRIu64 ".%" PRIu64 ".%" PRIu64 ".%" PRIu64, calls->number,
                        calls->offset, traffic->number, traffic->offset);
}

/* Once init and the history have answered, all that has ended is on its way here. */
static void catch_up(struct sandbox *sandbox)
{
    OWNED_BUF reply = {0};
    struct init_status status;
    struct err ignored;
    if (sandbox->trace && !list_is_empty(&sandbox->trace->followers))
        job_status(sandbox->init, false, &reply, &status, &ignored);
    history_await_checkpoint(sandbox);
}

/* Returns whether all that was under way has been added. */
static bool settle(struct trace *trace)
{
    struct runtime *runtime = trace->all->runtime;
    int64_t deadline_ms = clock_monotonic_ms() + SETTLE_MS;
    OWNED_SANDBOX *sandbox = sandbox_hold(registry_find_id(runtime, &trace->id));
    if (sandbox)
        catch_up(sandbox);
    egress_collect_traffic(runtime, &trace->id);

    bool is_in_time = true;
    while (is_in_time && (!list_is_empty(&trace->changes) || commands_are_ending(trace)))
        is_in_time = fiber_wait_cancellable(&trace->progressed, deadline_ms);
    for (size_t kind = 0; kind < SERIES_COUNT; kind++)
        series_settle(&trace->series[kind]);
    return is_in_time;
}

static json_t *describe_trouble(const struct trace *trace, bool is_settled)
{
    const char *failure =
        trace->series[SERIES_CALLS].failure ?: trace->series[SERIES_TRAFFIC].failure;
    if (failure)
        return json_sprintf("The latest events are missing until the operator fixes this: %s",
                            failure);
    return is_settled ? NULL
                      : json_string("The latest steps' changes are still being listed. Read on "
                                    "from this cursor later.");
}

int trace_read(struct runtime *runtime, const struct sandbox_id *id,
               const struct trace_query *query, json_t **out_page, struct err *err)
{
    HELD_TRACE *trace = trace_hold(trace_find(runtime->traces, id));
    if (!trace)
        return err_set(err, ERR_NOT_FOUND, "Sandbox %s has no trace yet. Try again.", id->text);

    CLEANUP(reading_free) struct reading reading = {.query = query, .events = json_array()};
    for (size_t kind = 0; kind < SERIES_COUNT; kind++)
        reading.sources[kind] = (struct source){
            .series = &trace->series[kind], .scanner.fd = -1, .stamp.time = trace_time_format(0)};
    if (query->cursor && parse_cursor(&reading, query->cursor, err) < 0)
        return -1;

    bool is_settled = settle(trace);
    int more = fill_page(&reading, err);
    if (more < 0)
        return -1;
    *out_page = json_pack("{s:O, s:o, s:b, s:o*}", "events", reading.events, "cursor",
                          format_cursor(&reading), "more", more, "warning",
                          describe_trouble(trace, is_settled));
    return *out_page ? 0 : err_no_memory(err);
}
