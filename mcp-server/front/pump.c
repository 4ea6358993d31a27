#include "mcp-server/front/pump.h"

#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"

/* For a runner to take what a client said before it went away. The edge allows as much. */
#define LAST_WORDS_MS 45000
#define HELD_BYTES_MAX (256 * KIB)
#define PIECE_BYTES (64 * KIB)

struct pump {
    struct line *line;
    struct stream *stream;
    struct buf input; /* of the client's, and not yet sent */
    bool has_ended;   /* the client sends no more */
    bool is_over;     /* the runner sends no more */
    bool is_sending;
    bool is_timed; /* timer_main() runs */
    struct fiber_queue changed;
};

/* A runner that reads nothing would never come to an orderly end, so it gets a reset. */
static void timer_main(void *context)
{
    struct pump *pump = context;
    int64_t deadline_ms = clock_monotonic_ms() + LAST_WORDS_MS;
    while (!pump->is_over && fiber_wait(&pump->changed, deadline_ms))
        continue;
    if (!pump->is_over) {
        fd_reset_on_close(socket_fd(pump->line->channel.socket));
        line_abort(pump->line);
    }
    pump->is_timed = false;
    fiber_wake_all(&pump->changed);
}

static void on_drained(void *context)
{
    struct pump *pump = context;
    struct err ignored;
    if (stream_is_broken(pump->stream) && !pump->is_timed && !pump->is_over)
        pump->is_timed = fiber_start(timer_main, pump, NULL, &ignored) == 0;
    fiber_wake_all(&pump->changed);
}

static void on_data(void *context, struct span data)
{
    struct pump *pump = context;
    buf_append_span(&pump->input, data);
    stream_pause(pump->stream, pump->input.length >= HELD_BYTES_MAX);
    on_drained(pump);
}

static void on_end(void *pump, bool broken UNUSED)
{
    ((struct pump *)pump)->has_ended = true;
    on_drained(pump);
}

static const struct stream_events events = {on_data, on_end, on_drained};

/* What a client said before it went away is delivered. The runner then sees the link cut. */
static void input_main(void *context)
{
    struct pump *pump = context;
    for (bool is_taken = true, is_finished = false; !pump->is_over;) {
        OWNED_BUF piece = pump->input;
        pump->input = (struct buf){0};
        if (piece.length > 0 && !piece.failed) {
            stream_pause(pump->stream, false);
            /* A runner that takes no more may still have its last output on the way. */
            is_taken = is_taken && line_write(pump->line, buf_span(&piece)) == 0;
        } else if (piece.failed || (pump->has_ended && stream_is_broken(pump->stream))) {
            line_abort(pump->line);
            break;
        } else if (pump->has_ended && !is_finished) {
            is_finished = true;
            channel_finish(&pump->line->channel);
        } else {
            fiber_wait(&pump->changed, FIBER_FOREVER);
        }
    }
    pump->is_sending = false;
    fiber_wake_all(&pump->changed);
}

static void carry_output(struct pump *pump)
{
    uint8_t piece[PIECE_BYTES];
    for (ssize_t length; (length = line_read_bytes(pump->line, piece, sizeof(piece))) > 0;) {
        stream_write(pump->stream, span_of(piece, (size_t)length));
        if (stream_is_broken(pump->stream))
            on_drained(pump);
        while (stream_queued_bytes(pump->stream) > HELD_BYTES_MAX &&
               !stream_is_broken(pump->stream))
            fiber_wait(&pump->changed, FIBER_FOREVER);
    }
}

static void run(struct pump *pump)
{
    struct err ignored;
    fiber_queue_init(&pump->changed);
    stream_set_events(pump->stream, &events, pump);
    stream_pause(pump->stream, false);
    pump->is_sending = fiber_start(input_main, pump, NULL, &ignored) == 0;
    if (pump->is_sending)
        carry_output(pump);

    pump->is_over = true;
    line_abort(pump->line);
    fiber_wake_all(&pump->changed);
    while (pump->is_sending || pump->is_timed)
        fiber_wait(&pump->changed, FIBER_FOREVER);
    stream_pause(pump->stream, true);
}

void pump_stream(struct line *line, struct stream *stream, struct buf *early, bool has_ended)
{
    struct pump pump = {.line = line, .stream = stream, .input = *early, .has_ended = has_ended};
    *early = (struct buf){0};
    run(&pump);
    buf_free(&pump.input);
}

void pump_socket(struct line *line, int fd)
{
    struct pump pump = {.line = line};
    struct err ignored;
    if (stream_new(fd, &events, &pump, &pump.stream, &ignored) < 0)
        return;
    run(&pump);
    while (stream_queued_bytes(pump.stream) > 0)
        fiber_wait(&pump.changed, FIBER_FOREVER);
    stream_free(pump.stream);
    buf_free(&pump.input);
}
