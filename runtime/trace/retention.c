/*
 * What goes when. A sandbox at its own limit loses its oldest segments. When all traces together
 * are at theirs, only the owner who has the most loses anything: deleted sandboxes' traces first.
 */
#include "runtime/base/clock.h"
#include "runtime/trace/state.h"

/* Of each limit, traffic has one part in so many. */
#define TRAFFIC_SHARE 4
/* A smaller segment would be replaced by a header of nearly its size. */
#define WORTH_REPLACING_BYTES KIB
/* The wall clock may jump, and the config may change. */
#define REVIEW_INTERVAL_MS 60000
#define RETRY_MS 2000

static uint64_t share_of(uint64_t limit_mb, enum series_kind kind)
{
    uint64_t part = limit_mb * MIB / TRAFFIC_SHARE;
    return kind == SERIES_TRAFFIC ? part : part * (TRAFFIC_SHARE - 1);
}

uint64_t series_limit_bytes(const struct series *series)
{
    return share_of(series->trace->all->runtime->config.traces.sandbox_mb, series->kind);
}

static bool is_over_total(const struct traces *all, enum series_kind kind)
{
    return all->bytes[kind] > share_of(all->runtime->config.traces.total_mb, kind);
}

void retention_check(const struct series *series)
{
    if (is_over_total(series->trace->all, series->kind))
        fiber_wake_all(&series->trace->all->review_wanted);
}

/* The index of the first segment that may go. */
static size_t first_spare(const struct series *series)
{
    return series->kind == SERIES_CALLS;
}

void retention_trim(struct series *series, uint64_t room_bytes)
{
    while (series->count > first_spare(series) + 1 &&
           series->bytes + room_bytes > series_limit_bytes(series))
        segment_remove(series, first_spare(series));
}

static uint64_t spare_bytes(const struct series *series)
{
    if (series->count <= first_spare(series))
        return 0;
    uint64_t bytes = series->bytes - (first_spare(series) ? series->segments[0].bytes : 0);
    return series->count > first_spare(series) + 1 || bytes >= WORTH_REPLACING_BYTES ? bytes : 0;
}

/* The last segment goes only once another follows it, whose number shows the gap. */
static bool shorten(struct series *series)
{
    HELD_TRACE *trace = trace_hold(series->trace);
    if (series->count == first_spare(series) + 1) {
        series->wants_new_segment = true;
        series_settle(series);
    }
    if (series->count <= first_spare(series) + 1)
        return false;
    segment_remove(series, first_spare(series));
    return true;
}

static bool is_removable(const struct trace *trace)
{
    return trace->deleted_ms > 0 && trace->holders == 0;
}

/* Returns whether it freed anything. */
static bool take_from_largest(struct traces *all, enum series_kind kind)
{
    struct trace_owner *largest = NULL;
    list_for_each(struct trace_owner, owner, &all->owners, link)
        if (!largest || owner->bytes[kind] > largest->bytes[kind])
            largest = owner;
    if (!largest)
        return false;

    struct series *longest = NULL;
    list_for_each(struct trace, trace, &largest->traces, link) {
        struct series *series = &trace->series[kind];
        if (kind == SERIES_CALLS && is_removable(trace)) {
            trace_remove(trace);
            return true;
        }
        if (trace->deleted_ms > 0 && spare_bytes(series) > 0)
            return shorten(series);
        if (spare_bytes(series) > (longest ? spare_bytes(longest) : 0))
            longest = series;
    }
    return longest && shorten(longest);
}

/* The one that was deleted first, or NULL. */
static struct trace *find_oldest(struct traces *all)
{
    struct trace *oldest = NULL;
    list_for_each(struct trace_owner, owner, &all->owners, link) {
        list_for_each(struct trace, trace, &owner->traces, link) {
            if (!is_removable(trace))
                continue;
            oldest = !oldest || trace->deleted_ms < oldest->deleted_ms ? trace : oldest;
            break;
        }
    }
    return oldest;
}

static int64_t ms_until_expiry(const struct trace *trace)
{
    double keep_ms = trace->all->runtime->config.traces.keep_days * 24 * 3600 * 1000;
    return trace->deleted_ms + (int64_t)keep_ms - clock_wall_ms();
}

static struct series *find_failed(struct traces *all)
{
    list_for_each(struct trace_owner, owner, &all->owners, link)
        list_for_each(struct trace, trace, &owner->traces, link)
            for (size_t kind = 0; kind < SERIES_COUNT; kind++)
                if (trace->series[kind].failure && trace->series[kind].retries != all->retries)
                    return &trace->series[kind];
    return NULL;
}

static void retry_writes(struct traces *all)
{
    all->has_failures = false;
    all->retries++;
    for (struct series *series; (series = find_failed(all));) {
        HELD_TRACE *trace = trace_hold(series->trace);
        series->retries = all->retries;
        series_settle(series);
    }
}

void retention_run(struct traces *all)
{
    for (int64_t retry_ms = 0;;) {
        if (all->has_failures && clock_monotonic_ms() >= retry_ms) {
            retry_writes(all);
            retry_ms = clock_monotonic_ms() + RETRY_MS;
        }

        struct trace *oldest = find_oldest(all);
        int64_t wait_ms = oldest ? ms_until_expiry(oldest) : REVIEW_INTERVAL_MS;
        if (oldest && wait_ms <= 0) {
            trace_remove(oldest);
            continue;
        }
        if ((is_over_total(all, SERIES_CALLS) && take_from_largest(all, SERIES_CALLS)) ||
            (is_over_total(all, SERIES_TRAFFIC) && take_from_largest(all, SERIES_TRAFFIC)))
            continue;

        wait_ms = MIN(wait_ms, all->has_failures ? RETRY_MS : REVIEW_INTERVAL_MS);
        fiber_wait(&all->review_wanted, clock_monotonic_ms() + wait_ms);
    }
}
