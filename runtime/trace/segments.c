/* The segments of a series: their sizes, and their files. A serial is a number and a series. */
#include "runtime/base/log.h"
#include "runtime/trace/state.h"

static struct launcher_request request_about(enum launcher_op op, const struct series *series,
                                             uint32_t number)
{
    return (struct launcher_request){
        .op = op, .sandbox = series->trace->id, .serial = number * SERIES_COUNT + series->kind};
}

struct segment *segment_from(const struct series *series, uint32_t number)
{
    for (size_t i = 0; i < series->count; i++)
        if (series->segments[i].number >= number)
            return &series->segments[i];
    return NULL;
}

struct segment *segment_add(struct series *series, uint32_t number)
{
    struct segment *next = segment_from(series, number);
    if (next && next->number == number)
        return next;

    size_t index = next ? (size_t)(next - series->segments) : series->count;
    struct segment *segments = reallocarray(series->segments, series->count + 1, sizeof(*segments));
    if (!segments)
        return NULL;
    memmove(segments + index + 1, segments + index, (series->count - index) * sizeof(*segments));
    segments[index] = (struct segment){.number = number};
    series->segments = segments;
    series->count++;
    return &segments[index];
}

void segment_resize(struct series *series, struct segment *segment, uint64_t bytes)
{
    uint64_t growth = bytes - segment->bytes; /* it wraps around if it shrinks */
    segment->bytes = bytes;
    series->bytes += growth;
    series->trace->owner->bytes[series->kind] += growth;
    series->trace->all->bytes[series->kind] += growth;
}

int segment_open(const struct series *series, uint32_t number, bool to_append, int *out_fd,
                 struct err *err)
{
    struct launcher_request request = request_about(LAUNCHER_TRACE_OPEN, series, number);
    request.flag = to_append;
    return launcher_call(series->trace->all->runtime->launcher, &request, NULL, out_fd, err);
}

/* A file that stays is found again at the next start. */
void segment_remove(struct series *series, size_t index)
{
    struct segment *segment = &series->segments[index];
    struct launcher_request request = request_about(LAUNCHER_TRACE_REMOVE, series, segment->number);
    segment_resize(series, segment, 0);
    series->count--;
    memmove(segment, segment + 1, (series->count - index) * sizeof(*segment));

    struct err err;
    if (launcher_call(series->trace->all->runtime->launcher, &request, NULL, NULL, &err) < 0)
        log_line("%s", err.message);
}
