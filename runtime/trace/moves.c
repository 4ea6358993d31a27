/* A trace on its way to another runner: its segments end to end, and an index of them. */
#include <errno.h>
#include <unistd.h>

#include "runtime/archive/client.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/trace/state.h"

#define TRANSFER_WAIT_MS 300000
#define PIECE_BYTES (32 * KIB)

static int send_segment(const struct series *series, struct segment segment,
                        struct archiver *archiver, json_t *index, struct err *err)
{
    OWNED_FD fd = -1;
    OWNED uint8_t *piece = malloc(PIECE_BYTES);
    if (!piece)
        return err_no_memory(err);
    /* Retention may just have removed it. */
    if (segment_open(series, segment.number, false, &fd, err) < 0)
        return err->errnum == ENOENT || err->code == ERR_NOT_FOUND ? 0 : -1;

    uint64_t sent = 0;
    for (ssize_t length = 1; length > 0 && sent < segment.bytes; sent += (uint64_t)length) {
        length = pread(fd, piece, MIN(PIECE_BYTES, segment.bytes - sent), (off_t)sent);
        if (length < 0)
            return err_from_errno(err, "read the trace");
        if (archiver_write(archiver, span_of(piece, (size_t)length), err) < 0)
            return -1;
    }
    json_t *item = json_pack("{s:i, s:I, s:I}", "series", (int)series->kind, "number",
                             (json_int_t)segment.number, "bytes", (json_int_t)sent);
    return json_array_append_new(index, item) < 0 ? err_no_memory(err) : 0;
}

int trace_send(struct sandbox *sandbox, const char *path, json_t **out_index, struct err *err)
{
    HELD_TRACE *trace = trace_hold(trace_of(sandbox));
    OWNED_JSON *index = json_array();
    OWNED_ARCHIVER *archiver = NULL;
    if (!trace || !index)
        return err_no_memory(err);
    if (archiver_open_path(sandbox->runtime, ARCHIVER_PUT, path,
                           clock_monotonic_ms() + TRANSFER_WAIT_MS, &archiver, err) < 0)
        return -1;
    for (size_t kind = 0; kind < SERIES_COUNT; kind++) {
        struct series *series = &trace->series[kind];
        series_settle(series);
        uint32_t number = 0;
        for (const struct segment *next; (next = segment_from(series, number));) {
            number = next->number + 1;
            if (send_segment(series, *next, archiver, index, err) < 0)
                return -1;
        }
    }
    if (archiver_commit(archiver, err) < 0)
        return -1;
    *out_index = TAKE(index);
    return 0;
}

void trace_hand_over(struct sandbox *sandbox, bool keeps)
{
    struct trace *trace = sandbox->trace;
    bool is_last = trace && trace->holders == 1;
    trace_release(sandbox);
    if (is_last && !keeps)
        trace_remove(trace_hold(trace));
}

struct download {
    struct archiver *archiver;
    struct span rest;
};

static int receive_segment(struct trace *trace, const json_t *item, struct download *from,
                           struct err *err)
{
    uint64_t kind = (uint64_t)json_get_integer(item, "series");
    uint64_t number = (uint64_t)json_get_integer(item, "number");
    uint64_t bytes = (uint64_t)json_get_integer(item, "bytes");
    if (kind >= SERIES_COUNT || number > SEGMENT_NUMBER_MAX)
        return err_set(err, ERR_NOT_FOUND, "Its index is damaged.");

    struct series *series = &trace->series[kind];
    OWNED_FD fd = -1;
    if (!segment_add(series, (uint32_t)number))
        return err_no_memory(err);
    if (segment_open(series, (uint32_t)number, true, &fd, err) < 0)
        return -1;
    for (uint64_t written = 0; written < bytes;) {
        if (from->rest.length == 0 &&
            archiver_read(from->archiver, ARCHIVER_DATA, &from->rest, err) < 0)
            return -1;
        struct span piece = span_slice(from->rest, 0, bytes - written);
        struct segment *segment = segment_from(series, (uint32_t)number);
        if (piece.length == 0 || !segment || segment->number != number)
            return err_set(err, ERR_NOT_FOUND, "It was cut short.");
        if (fd_write_all(fd, piece) < 0)
            return err_from_errno(err, "write the trace");
        written += piece.length;
        segment_resize(series, segment, written);
        from->rest = span_slice(from->rest, piece.length, SIZE_MAX);
    }
    return 0;
}

static void clear(struct trace *trace)
{
    for (size_t kind = SERIES_COUNT; kind-- > 0;) {
        struct series *series = &trace->series[kind];
        series_settle(series);
        series_close(series);
        while (series->count > 0)
            segment_remove(series, series->count - 1);
    }
}

/* A trace that is lost is no reason to lose the sandbox. */
int trace_receive(struct sandbox *sandbox, const char *path, const json_t *index, struct err *err)
{
    struct traces *all = sandbox->runtime->traces;
    while (!all->is_loaded)
        fiber_wait(&all->loaded, FIBER_FOREVER);
    struct trace *trace = trace_of(sandbox);
    OWNED_ARCHIVER *archiver = NULL;
    if (!trace)
        return err_no_memory(err);
    clear(trace);
    trace->state = trace_state_named(sandbox_state_name(sandbox->state));
    if (archiver_open_path(sandbox->runtime, ARCHIVER_GET, path,
                           clock_monotonic_ms() + TRANSFER_WAIT_MS, &archiver, err) < 0)
        return -1;

    struct download from = {archiver, {0}};
    for (size_t i = 0; i < json_array_size(index); i++) {
        if (receive_segment(trace, json_array_get(index, i), &from, err) == 0)
            continue;
        if (err->code != ERR_NOT_FOUND)
            return -1;
        log_line("take over the trace of %s: %s", sandbox->id.text, err->message);
        trace->series[SERIES_CALLS].lost++;
        break;
    }
    return 0;
}

void trace_add_arrival(struct sandbox *sandbox)
{
    trace_add(sandbox, history_last_step(sandbox), "archive",
              json_pack("{s:s, s:s}", "action", "moved", "object", sandbox->archive.key.text));
}
