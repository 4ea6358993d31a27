/* Where the last daemon left a trace. It may have died between a change and the event of that. */
#include <errno.h>

#include "runtime/trace/state.h"

/* How far back the state of a sandbox that doesn't run is looked for. There may be many of them. */
#define TAIL_BYTES (16 * KIB)

struct findings {
    bool has_header; /* which knows the highest step before it */
    uint64_t step;
    struct trace_state state;
};

static void take_state(struct span line, struct trace_state *state)
{
    OWNED_JSON *event = NULL;
    struct err ignored;
    if (json_parse(line, &event, &ignored) == 0)
        *state = trace_state_named(json_get_string(event, "state") ?: "");
}

/* Reads the last `max_bytes` of a segment, which is copied since the series may change. */
static int scan(const struct series *series, struct segment segment, uint64_t max_bytes,
                struct findings *findings, struct err *err)
{
    OWNED_SCANNER scanner = {.fd = -1, .offset = segment.bytes - MIN(segment.bytes, max_bytes)};
    if (segment_open(series, segment.number, false, &scanner.fd, err) < 0)
        return err->errnum == ENOENT ? 0 : -1;

    struct span line;
    int found = scanner.offset > 0 ? trace_scanner_next(&scanner, &line, err) : 1;
    while (found > 0 && (found = trace_scanner_next(&scanner, &line, err)) > 0) {
        struct trace_stamp stamp;
        if (!trace_line_peek(line, &stamp))
            continue;
        findings->has_header |= strcmp(stamp.kind, TRACE_HEADER) == 0;
        findings->step = MAX(findings->step, stamp.step);
        if (strcmp(stamp.kind, "state") == 0)
            take_state(line, &findings->state);
    }
    return found;
}

int trace_last_step(struct sandbox *sandbox, uint64_t *out_step, struct err *err)
{
    struct trace *trace = trace_of(sandbox);
    uint64_t step = 0;
    for (size_t kind = 0; trace && kind < SERIES_COUNT; kind++) {
        const struct series *series = &trace->series[kind];
        struct findings findings = {0};
        for (size_t back = 1; !findings.has_header && back <= series->count; back++)
            if (scan(series, series->segments[series->count - back], UINT64_MAX, &findings, err) <
                0)
                return -1;
        step = MAX(step, findings.step);
    }
    *out_step = step;
    return 0;
}

/* If it isn't found, the state is noted once more. */
static int find_state(struct trace *trace, uint64_t max_bytes, struct err *err)
{
    const struct series *series = &trace->series[SERIES_CALLS];
    struct findings findings = {0};
    for (size_t back = 1; !findings.state.text[0] && max_bytes > 0 && back <= series->count;
         back++) {
        struct segment segment = series->segments[series->count - back];
        if (scan(series, segment, max_bytes, &findings, err) < 0)
            return -1;
        max_bytes -= MIN(max_bytes, segment.bytes);
    }
    trace->state = findings.state;
    trace->last_step = MAX(trace->last_step, findings.step);
    return 0;
}

int trace_recover_state(struct sandbox *sandbox, struct err *err)
{
    struct trace *trace = trace_of(sandbox);
    return trace ? find_state(trace, sandbox_is_running(sandbox) ? UINT64_MAX : TAIL_BYTES, err)
                 : 0;
}

bool trace_is_empty(struct sandbox *sandbox)
{
    const struct trace *trace = trace_of(sandbox);
    return trace && trace->series[SERIES_CALLS].bytes == 0;
}

int trace_recover_deletion(struct trace *trace, struct err *err)
{
    if (find_state(trace, TAIL_BYTES, err) < 0)
        return -1;
    trace_add_state(trace, trace->last_step, "deleted", NULL);
    series_settle(&trace->series[SERIES_CALLS]);
    return 0;
}
