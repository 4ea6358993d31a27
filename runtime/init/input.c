#include "runtime/init/input.h"

#include <errno.h>
#include <termios.h>
#include <unistd.h>

#define WRITERS_MAX 32
/* For all jobs together, so that half of the spool is left for output. */
#define ALL_QUEUED_MAX (SPOOL_SLOTS * SPOOL_BLOCK_BYTES / 2)
#define QUEUE_MEMORY_MAX (4 * MIB)

#define REFUSAL_ENDED "The command has ended, so it takes no input."
#define REFUSAL_UNREAD "The command has closed its input, and reads no more."
#define REFUSAL_CLOSED                                                                   \
    "The command's input is closed. It is open only in a command that was started with " \
    "background or tty, until a write closes it."

struct input_writer {
    struct request_id request;
    bool known;
    bool closed;
    uint64_t taken_bytes;
};

static uint64_t all_queued_bytes;

static uint64_t queued_bytes(const struct input *input)
{
    return tape_cursor(input->queue.end) - input->fed;
}

static void dequeue(struct input *input, uint64_t length)
{
    input->fed += length;
    all_queued_bytes -= length;
    tape_drop_before(&input->queue, input->fed);
}

static size_t enqueue(struct input *input, struct span data)
{
    size_t stored = tape_append(&input->queue, STREAM_OUT, data);
    all_queued_bytes += stored;
    return stored;
}

static void shut(struct input *input, const char *refusal)
{
    input->refusal = refusal;
    dequeue(input, queued_bytes(input));
    watch_close(&input->watch);
}

/* Returns how much the job took. */
static size_t feed(struct input *input, struct span data)
{
    ssize_t written = write(input->watch.fd, data.data, data.length);
    if (written < 0 && errno != EAGAIN)
        shut(input, REFUSAL_UNREAD);
    return (size_t)MAX(written, 0);
}

/* `more_waits` if a writer has data that found no place even in the queue. */
static void update_watch(struct input *input, bool more_waits)
{
    bool pending = queued_bytes(input) > 0 || more_waits;
    if (input->refusal && !pending)
        watch_close(&input->watch);
    else if (watch_set(&input->watch, pending ? EPOLLOUT : 0) < 0)
        shut(input, REFUSAL_UNREAD);
}

static void on_writable(struct watch *watch)
{
    struct input *input = CONTAINER_OF(watch, struct input, watch);
    struct tape_reader reader = tape_read_from(&input->queue, input->fed);
    struct tape_piece piece;
    if (tape_next(&reader, &piece) && tape_cursor(piece.start) == input->fed)
        dequeue(input, feed(input, piece.data));
    else if (queued_bytes(input) > 0)
        shut(input, "The command's input was lost, as the host's disk failed to read it back.");
    update_watch(input, false);
}

void input_open(struct input *input, struct spool *spool, int fd, bool terminal)
{
    *input = (struct input){.watch = watch_of(fd, on_writable),
                            .terminal = terminal,
                            .queue_max = INIT_INPUT_MAX,
                            .refusal = fd < 0 ? REFUSAL_CLOSED : NULL};
    tape_init(&input->queue, spool, QUEUE_MEMORY_MAX);
}

void input_end(struct input *input)
{
    shut(input, REFUSAL_ENDED);
}

void input_free(struct input *input)
{
    input_end(input);
    free(TAKE(input->writers));
}

static size_t take(struct input *input, struct span data)
{
    size_t taken = queued_bytes(input) == 0 ? feed(input, data) : 0;
    if (input->refusal)
        return 0;

    uint64_t room = MIN(input->queue_max - queued_bytes(input),
                        ALL_QUEUED_MAX - MIN(all_queued_bytes, ALL_QUEUED_MAX));
    taken += enqueue(input, span_slice(data, taken, room));
    if (taken > 0)
        input->mid_line = data.data[taken - 1] != '\n' && data.data[taken - 1] != '\r';
    return taken;
}

static void close_when_fed(struct input *input)
{
    /* In the middle of a line, the first press of the key only sends that line. */
    struct termios modes;
    if (input->terminal && tcgetattr(input->watch.fd, &modes) == 0) {
        const uint8_t keys[] = {modes.c_cc[VEOF], modes.c_cc[VEOF]};
        enqueue(input, span_of(keys, input->mid_line && (modes.c_lflag & ICANON) ? 2 : 1));
    }
    input->refusal = REFUSAL_CLOSED;
}

/* Moves it to the front, so the one that is forgotten is the one that has been idle longest. */
static struct input_writer *find_writer(struct input *input, const struct init_write *write)
{
    if (!input->writers)
        input->writers = calloc(WRITERS_MAX, sizeof(*input->writers));
    struct input_writer *writers = input->writers;
    if (!writers)
        return NULL;

    struct input_writer found = {write->request, .known = true, .taken_bytes = write->offset};
    size_t place = WRITERS_MAX - 1;
    for (size_t i = 0; i < WRITERS_MAX && writers[i].known; i++) {
        if (request_id_equal(&writers[i].request, &write->request)) {
            found = writers[i];
            place = i;
            break;
        }
    }
    memmove(&writers[1], &writers[0], place * sizeof(*writers));
    writers[0] = found;
    return &writers[0];
}

int input_write(struct input *input, const struct init_write *write, size_t *out_taken_bytes,
                struct err *err)
{
    struct input_writer *writer = find_writer(input, write);
    if (!writer)
        return err_no_memory(err);

    /* An earlier part of the same request may still be waiting for room. */
    uint64_t end = write->offset + write->data.length;
    bool in_turn = writer->taken_bytes >= write->offset;
    if (!input->refusal && in_turn && writer->taken_bytes < end)
        writer->taken_bytes +=
            take(input, span_slice(write->data, writer->taken_bytes - write->offset, SIZE_MAX));

    bool all_taken = writer->taken_bytes >= end;
    bool repeat = all_taken && (write->close ? writer->closed : end > 0);
    if (input->refusal && !repeat)
        return err_set(err, ERR_CONFLICT, "%s", input->refusal);
    if (all_taken && write->close && !repeat) {
        writer->closed = true;
        close_when_fed(input);
    }

    update_watch(input, input->watch.events != 0 || (in_turn && !all_taken));
    *out_taken_bytes = MIN(writer->taken_bytes, end) - MIN(writer->taken_bytes, write->offset);
    return 0;
}
