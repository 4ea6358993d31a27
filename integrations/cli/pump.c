/* Frames go both ways at once, since the work can fail while we are still sending. */
#include "integrations/cli/pump.h"

#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/daemon.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#define PIECE_BYTES (128 * KIB)
#define LINE_BYTES_MAX (16 * KIB)

void pump_free(struct pump *pump)
{
    meter_clear(&pump->meter);
    buf_free(&pump->sending);
    frames_free(&pump->frames);
    json_decref(TAKE(pump->end));
}

static void count(struct pump *pump, size_t bytes)
{
    pump->done_bytes += bytes;
    if (pump->label)
        meter_show_bytes(&pump->meter, pump->label, pump->done_bytes, pump->total_bytes);
}

static int read_input(struct pump *pump, struct err *err)
{
    struct stat info;
    if (!pump->has_sent && fstat(pump->input_fd, &info) == 0 && S_ISREG(info.st_mode))
        pump->total_bytes = (uint64_t)info.st_size;
    pump->has_sent = true;

    static uint8_t piece[PIECE_BYTES];
    ssize_t length = read(pump->input_fd, piece, sizeof(piece));
    if (length < 0)
        return errno == EAGAIN ? 0 : err_from_errno(err, "read what is to be sent");
    frame_put(&pump->sending, FRAME_INPUT, span_of(piece, (size_t)length));
    count(pump, (size_t)length);
    if (length == 0)
        pump->input_fd = -1;
    return pump->sending.failed ? err_no_memory(err) : 0;
}

/* If the daemon has stopped listening, its last frame says why. */
static void send_some(struct pump *pump)
{
    ssize_t length = write(pump->daemon_fd, pump->sending.data, pump->sending.length);
    if (length >= 0) {
        buf_consume(&pump->sending, (size_t)length);
    } else if (errno != EAGAIN) {
        buf_free(&pump->sending);
        pump->input_fd = -1;
    }
}

/* Returns whether anything was ready. */
static int exchange(struct pump *pump, int wait_ms, struct err *err)
{
    bool is_sending = pump->sending.length > 0;
    struct pollfd fds[] = {{pump->daemon_fd, .events = is_sending ? POLLIN | POLLOUT : POLLIN},
                           {is_sending ? -1 : pump->input_fd, .events = POLLIN}};
    int ready = (int)TEMP_FAILURE_RETRY(poll(fds, ARRAY_LENGTH(fds), wait_ms));
    if (ready < 0)
        return err_from_errno(err, "wait for the daemon");
    if (fds[0].revents & POLLOUT)
        send_some(pump);
    if (((fds[0].revents & ~POLLOUT) && frames_receive(&pump->frames, pump->daemon_fd, err) < 0) ||
        (fds[1].revents && read_input(pump, err) < 0))
        return -1;
    return ready > 0;
}

static int next(struct pump *pump, int wait_ms, struct span *out_bytes, struct err *err)
{
    *out_bytes = span_of("", 0);
    while (!pump->end && out_bytes->length == 0) {
        uint8_t type;
        struct span content;
        int found = frames_next(&pump->frames, &type, &content, err);
        if (found < 0)
            return -1;
        if (!found) {
            int ready = exchange(pump, wait_ms, err);
            if (ready <= 0)
                return ready;
            continue;
        }
        if (type != FRAME_END)
            *out_bytes = content;
        else if (json_parse(content, &pump->end, err) < 0)
            return -1;
    }
    if (pump->end)
        meter_clear(&pump->meter);
    else if (!pump->has_sent)
        count(pump, out_bytes->length);
    const json_t *error = json_object_get(pump->end, "error");
    return error ? daemon_error(error, err) : 0;
}

int pump_next(struct pump *pump, struct span *out_bytes, struct err *err)
{
    return next(pump, -1, out_bytes, err);
}

int pump_next_ready(struct pump *pump, struct span *out_bytes, struct err *err)
{
    return next(pump, 0, out_bytes, err);
}

/* The indent keeps a sandbox's words from passing for ours. */
static void show_line(struct pump *pump, int style, struct buf *line)
{
    if (line->length == 0)
        return;
    if (style == PUMP_STATUS) {
        meter_show_report(&pump->meter, buf_span(line));
    } else {
        OWNED_BUF shown = {0};
        buf_append_string(&shown, "  ");
        text_append_printable(&shown, buf_span(line));
        buf_append_byte(&shown, '\n');
        meter_clear(&pump->meter);
        fd_write_all(STDERR_FILENO, buf_span(&shown));
    }
    buf_truncate(line, 0);
}

static int show_all(struct pump *pump, int style, struct err *err)
{
    OWNED_BUF line = {0};
    struct span text;
    int result;
    while ((result = pump_next(pump, &text, err)) == 0 && text.length > 0) {
        for (size_t i = 0; i < text.length; i++) {
            uint8_t byte = text.data[i];
            bool ends_line = byte == '\n' || byte == '\r';
            if (!ends_line)
                buf_append_byte(&line, byte == '\t' ? ' ' : byte);
            if (ends_line || line.length >= LINE_BYTES_MAX)
                show_line(pump, style, &line);
        }
    }
    show_line(pump, style, &line);
    meter_clear(&pump->meter);
    return result;
}

int pump_finish(struct pump *pump, int output_fd, struct err *err)
{
    if (output_fd == PUMP_SHOW || output_fd == PUMP_STATUS)
        return show_all(pump, output_fd, err);
    while (!pump->end) {
        struct span bytes;
        if (pump_next(pump, &bytes, err) < 0)
            return -1;
        if (fd_write_all(output_fd, bytes) < 0)
            return err_from_errno(err, "write what was received");
    }
    return 0;
}

int pump_run(int daemon_fd, int input_fd, int output_fd, json_t **out_end, struct err *err)
{
    OWNED_PUMP pump = {.daemon_fd = daemon_fd, .input_fd = input_fd};
    if (pump_finish(&pump, output_fd, err) < 0)
        return -1;
    *out_end = TAKE(pump.end);
    return 0;
}
