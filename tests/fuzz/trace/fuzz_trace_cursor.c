/*
 * trace_read on segments that may be damaged or missing. Any cursor is refused or gives a page,
 * and small pages add up to what one large page has.
 */
#include <errno.h>

#include "runtime/sandbox/egress.h"
#include "runtime/trace/state.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/peer.h"
#include "tests/fuzz/support/scratch.h"
#include "tests/fuzz/support/shapes.h"

#define SEGMENTS_MAX 4
#define LINES_MAX 4

static struct runtime runtime;
static struct traces traces = {.runtime = &runtime};
static struct trace trace = {.all = &traces};
static struct buf files[SERIES_COUNT][SEGMENTS_MAX];

/* The files are the launcher's, and nothing is under way. */
typeof(trace_find) __wrap_trace_find;
typeof(segment_open) __wrap_segment_open;
typeof(series_close) __wrap_series_close, __wrap_series_settle;
typeof(egress_collect_traffic) __wrap_egress_collect_traffic;

struct trace *__wrap_trace_find(struct traces *all UNUSED, const struct sandbox_id *id UNUSED)
{
    return &trace;
}

int __wrap_segment_open(const struct series *series, uint32_t number, bool to_append UNUSED,
                        int *out_fd, struct err *err)
{
    FUZZ_REQUIRE(number < SEGMENTS_MAX);
    errno = ENOENT;
    if (files[series->kind][number].length == 0)
        return err_from_errno(err, "open it");
    *out_fd = scratch_fd_of(buf_span(&files[series->kind][number]));
    return 0;
}

void __wrap_series_close(struct series *series UNUSED)
{
}

void __wrap_series_settle(struct series *series UNUSED)
{
}

void __wrap_egress_collect_traffic(struct runtime *own UNUSED, const struct sandbox_id *id UNUSED)
{
}

static void write_segment(struct buf *file, struct wire *input)
{
    OWNED_JSON *header = json_pack("{s:i}", "version", TRACE_VERSION);
    trace_line_append(file, 0, TRACE_HEADER, trace_time_format(0), header);
    for (int count = wire_get_u8(input) % LINES_MAX; count > 0; count--) {
        uint8_t choice = wire_get_u8(input);
        if (choice % 4 == 3)
            buf_append_span(file, shape_bytes(input));
        trace_line_append(file, choice, choice % 2 ? "call" : "exit", trace_time_format(choice),
                          NULL);
    }
}

static void write_series(struct series *series, struct wire *input)
{
    for (uint32_t number = 0; number < SEGMENTS_MAX; number++) {
        enum {
            WRITTEN,
            REMOVED,
            VANISHED,
            FATE_COUNT
        } fate = wire_get_u8(input) % FATE_COUNT;
        buf_truncate(&files[series->kind][number], 0);
        FUZZ_REQUIRE(fate == REMOVED || segment_add(series, number));
        if (fate == WRITTEN)
            write_segment(&files[series->kind][number], input);
    }
}

static size_t count_events(const char *kind, size_t max_bytes)
{
    size_t count = 0;
    OWNED_JSON *page = NULL;
    do {
        struct err err;
        OWNED_JSON *last = TAKE(page);
        struct trace_query query = {json_get_string(last, "cursor"), kind, max_bytes};
        FUZZ_REQUIRE(trace_read(&runtime, &trace.id, &query, &page, &err) == 0);
        FUZZ_REQUIRE(!last ||
                     !json_equal(json_object_get(last, "cursor"), json_object_get(page, "cursor")));
        count += json_array_size(json_object_get(page, "events"));
    } while (json_get_bool(page, "more"));
    return count;
}

static void read_from(struct span cursor)
{
    struct err err;
    OWNED char *text = strndup((const char *)cursor.data, cursor.length);
    OWNED_JSON *page = NULL;
    struct trace_query query = {.cursor = text, .max_bytes = KIB};
    FUZZ_REQUIRE(trace_read(&runtime, &trace.id, &query, &page, &err) == 0 ||
                 err.code == ERR_INVALID_ARGUMENT);
}

static void run(void *context)
{
    struct wire *input = context;
    struct span cursor = shape_bytes(input);
    OWNED_BUF near = {0};
    for (size_t kind = 0; kind < SERIES_COUNT; kind++) {
        buf_printf(&near, "%s%d.", kind > 0 ? "." : "", wire_get_u8(input) % (SEGMENTS_MAX + 1));
        buf_printf(&near, "%d", wire_get_u8(input));
        trace.series[kind] = (struct series){.trace = &trace, .kind = kind};
        write_series(&trace.series[kind], input);
    }

    read_from(cursor);
    read_from(buf_span(&near));
    const char *wanted = wire_get_u8(input) % 2 ? "call" : NULL;
    FUZZ_REQUIRE(count_events(wanted, 256) == count_events(wanted, MIB));
    for (size_t kind = 0; kind < SERIES_COUNT; kind++)
        free(trace.series[kind].segments);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    list_init(&trace.changes);
    list_init(&trace.followers);
    fiber_queue_init(&traces.review_wanted);
    peer_run(run, &input);
    return 0;
}
