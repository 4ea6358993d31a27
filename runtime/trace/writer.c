/* Appending to a series: at once where its file is open, and else by a fiber that opens it. */
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/sandbox/standing.h"
#include "runtime/trace/state.h"

#define OPEN_MAX 128
#define SEGMENTS_PER_LIMIT 8
#define PENDING_MAX (8 * MIB)
/* A full disk may last, and then every trace has this much in memory. */
#define PENDING_STALLED_MAX (64 * KIB)

/* Later than any before. */
static struct trace_time traces_now(struct traces *all)
{
    all->last_us = MAX(clock_read_us(CLOCK_REALTIME), all->last_us + 1);
    return trace_time_format(all->last_us);
}

static uint64_t segment_limit_bytes(const struct series *series)
{
    return series_limit_bytes(series) / SEGMENTS_PER_LIMIT;
}

static struct segment *last_segment(const struct series *series)
{
    return &series->segments[series->count - 1];
}

static bool needs_new_segment(const struct series *series)
{
    return series->count > 0 && (series->wants_new_segment ||
                                 last_segment(series)->bytes >= segment_limit_bytes(series));
}

void series_close(struct series *series)
{
    if (series->fd < 0)
        return;
    fd_close(&series->fd);
    list_remove(&series->open_link);
    series->trace->all->open_count--;
}

static void keep_open(struct series *series, int fd)
{
    struct traces *all = series->trace->all;
    if (all->open_count >= OPEN_MAX)
        series_close(CONTAINER_OF(all->open_series.next, struct series, open_link));
    series->fd = fd;
    list_append(&all->open_series, &series->open_link);
    all->open_count++;
}

static void note_failure(struct series *series, const struct err *err)
{
    struct traces *all = series->trace->all;
    if (!series->failure) {
        log_line("keep the trace of %s: %s", series->trace->id.text, err->message);
        series->failure = strdup(err->message);
    }
    series_close(series);
    all->has_failures = true;
    fiber_wake_all(&all->review_wanted);
}

static bool append_line(struct series *series, struct buf *out, uint64_t step, const char *kind,
                        const json_t *members)
{
    size_t length = out->length;
    trace_line_append(out, step, kind, traces_now(series->trace->all), members);
    if (!buf_take_failure(out) && members && out->length - length <= TRACE_LINE_MAX)
        return true;
    buf_truncate(out, length);
    return false;
}

static bool queue_loss(struct series *series, const char *reason, uint64_t count)
{
    OWNED_JSON *members = json_pack("{s:s, s:s, s:I}", "reason", reason, "of", series_name(series),
                                    "count", (json_int_t)count);
    return append_line(series, &series->pending, series->trace->last_step, "dropped", members);
}

void series_queue(struct series *series, uint64_t step, const char *kind, const json_t *members)
{
    series->trace->last_step = MAX(series->trace->last_step, step);
    size_t max_bytes = series->failure ? PENDING_STALLED_MAX : PENDING_MAX;
    if (series->pending.length >= max_bytes ||
        !append_line(series, &series->pending, step, kind, members))
        series->lost++;
}

/* All of it or none, so that it can be written again. Opening the file mends what this can't. */
static int write_lines(struct series *series, struct span lines, struct err *err)
{
    struct segment *segment = last_segment(series);
    if (fd_write_all(series->fd, lines) < 0) {
        err_from_errno(err, "write the trace");
        return ftruncate(series->fd, (off_t)segment->bytes) < 0 ? err_wrap(err, "mend it") : -1;
    }
    segment_resize(series, segment, segment->bytes + lines.length);
    return 0;
}

/* In one write, so that a file that is not empty has an event. */
static int write_with_header(struct series *series, struct err *err)
{
    const struct trace *trace = series->trace;
    /* The first has all of the standing, and later ones what can change of it. */
    OWNED_JSON *standing = NULL;
    if (series->kind == SERIES_CALLS && trace->standing) {
        OWNED_JSON *blank = json_object();
        standing = standing_follow(last_segment(series)->number == 0 ? trace->standing : blank,
                                   trace->standing);
        if (!standing)
            return err_no_memory(err);
    }
    // clang-format off
    OWNED_JSON *header = json_pack("{s:i, s:s, s:s, s:s, s:O*}",
        "version", TRACE_VERSION,
        "sandbox", trace->id.text,
        "name", trace->name,
        "owner", trace->owner->name,
        "standing", standing);
    // clang-format on
    if (!header)
        return err_no_memory(err);

    /* It is as old as the first event that follows, which is when a gap before it ends. */
    OWNED_BUF lines = {0};
    struct trace_stamp first;
    bool has_first = trace_line_peek(buf_span(&series->pending), &first);
    trace_line_append(&lines, trace->last_step, TRACE_HEADER,
                      has_first ? first.time : traces_now(trace->all), header);
    buf_append_span(&lines, buf_span(&series->pending));
    return lines.failed ? err_no_memory(err) : write_lines(series, buf_span(&lines), err);
}

static int write_pending(struct series *series, struct err *err)
{
    size_t length = series->pending.length;
    bool tells_of_loss = series->lost > 0 && queue_loss(series, "not_written", series->lost);
    /* The first segment's header waits for an event. A later one's may have news of its own. */
    const struct segment *segment = last_segment(series);
    bool needs_header = segment->bytes == 0 && (segment->number > 0 || series->pending.length > 0);
    if ((needs_header ? write_with_header(series, err)
                      : write_lines(series, buf_span(&series->pending), err)) < 0) {
        buf_truncate(&series->pending, length);
        return -1;
    }
    series->lost = tells_of_loss ? 0 : series->lost;
    buf_free(&series->pending);
    free(TAKE(series->failure));
    list_remove(&series->open_link);
    list_append(&series->trace->all->open_series, &series->open_link);
    retention_check(series);
    return 0;
}

static int open_last(struct series *series, struct err *err)
{
    series_close(series);
    uint32_t number =
        series->count > 0 ? last_segment(series)->number + needs_new_segment(series) : 0;
    series->wants_new_segment = false;

    OWNED_FD fd = -1;
    OWNED_JSON *header = NULL;
    uint64_t bytes;
    bool was_cut;
    if (segment_open(series, number, true, &fd, err) < 0 ||
        trace_file_header(fd, &header, err) < 0 || trace_file_mend(fd, &bytes, &was_cut, err) < 0)
        return -1;
    struct segment *segment = segment_add(series, number);
    if (!segment)
        return err_no_memory(err);
    segment_resize(series, segment, bytes);
    keep_open(series, fd_take(&fd));

    if (was_cut)
        queue_loss(series, "damaged", 1);
    return 0;
}

static bool has_work(const struct series *series)
{
    return series->pending.length > 0 || series->lost > 0 || needs_new_segment(series);
}

/* The caller has set `is_opening`, so that events only gather meanwhile. */
static void open_and_write(struct series *series)
{
    struct err err;
    int result;
    do {
        result = open_last(series, &err);
        if (result == 0)
            result = write_pending(series, &err);
    } while (result == 0 && needs_new_segment(series));
    if (result < 0)
        note_failure(series, &err);
    if (series->trace->deleted_ms > 0)
        series_close(series);
    series->is_opening = false;

    retention_trim(series, segment_limit_bytes(series));
    fiber_wake_all(&series->trace->progressed);
}

static void open_main(void *context)
{
    struct series *series = context;
    HELD_TRACE *trace = series->trace;
    open_and_write(series);
    runtime_chore_end(trace->all->runtime);
}

static void open_soon(struct series *series)
{
    struct err err;
    if (fiber_start(open_main, series, NULL, &err) < 0) {
        note_failure(series, &err);
        return;
    }
    series->is_opening = true;
    trace_hold(series->trace);
    runtime_chore_begin(series->trace->all->runtime);
}

void series_prepare(struct series *series)
{
    if (series->fd < 0 && !series->is_opening && !series->failure)
        open_soon(series);
}

void series_flush(struct series *series)
{
    struct err err;
    if (series->is_opening || series->failure || !has_work(series))
        return;
    if (series->fd >= 0 && write_pending(series, &err) < 0) {
        note_failure(series, &err);
        return;
    }

    /* The next segment is opened as soon as this one is full, to be there for the next call. */
    if (has_work(series))
        open_soon(series);
}

void series_await(struct series *series)
{
    HELD_TRACE *trace = trace_hold(series->trace);
    while (series->is_opening && series->pending.length > 0)
        fiber_wait(&trace->progressed, FIBER_FOREVER);
}

void series_settle(struct series *series)
{
    while (series->is_opening)
        fiber_wait(&series->trace->progressed, FIBER_FOREVER);
    if (!has_work(series))
        return;
    series->is_opening = true;
    open_and_write(series);
}
