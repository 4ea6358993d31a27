#include "runtime/init/waits.h"

#include "runtime/init/children.h"
#include "runtime/init/connection.h"
#include "runtime/init/excerpt.h"
#include "runtime/init/finder.h"
#include "runtime/init/jobs.h"

/* For the data of all writes that wait. Past it, a write is answered with what was taken. */
#define HELD_DATA_MAX (8 * MIB)

enum progress {
    PROGRESS_FAILED = -1, /* with an error for the answer */
    PROGRESS_WAITING,
    PROGRESS_ANSWERED,
};

struct wait {
    struct list link;
    uint32_t tag;
    enum progress (*advance)(struct wait *wait, struct err *err);
    struct job *job;       /* held, or NULL */
    struct timer patience; /* when it stops, the request gets what there is */
    struct init_read read;
    struct finder *finder;
    struct init_write write;
    struct buf held_data;
};

static struct {
    struct list all;
    size_t count;
    size_t held_bytes;
} waits = {.all = {&waits.all, &waits.all}};

static int add(uint32_t tag, enum progress (*advance)(struct wait *, struct err *), struct job *job,
               struct wait **out_wait, struct err *err)
{
    if (waits.count >= INIT_OPEN_REQUESTS_MAX)
        return err_set(err, ERR_LIMIT, "Too many calls are waiting on this sandbox.");
    struct wait *wait = malloc(sizeof(*wait));
    if (!wait)
        return err_no_memory(err);

    *wait = (struct wait){.tag = tag, .advance = advance, .job = job};
    timer_init(&wait->patience, NULL);
    if (job)
        jobs_hold(job);
    list_append(&waits.all, &wait->link);
    waits.count++;
    *out_wait = wait;
    return 0;
}

static void drop(struct wait *wait)
{
    if (wait->job)
        jobs_unhold(wait->job);
    list_remove(&wait->link);
    timer_stop(&wait->patience);
    waits.count--;
    waits.held_bytes -= wait->held_data.length;
    buf_free(&wait->held_data);
    free(wait->finder);
    free(wait);
}

static enum progress advance_start(struct wait *wait, UNUSED struct err *err)
{
    if (wait->job->number == 0)
        return PROGRESS_WAITING;
    connection_answer_u32(wait->tag, wait->job->number);
    return PROGRESS_ANSWERED;
}

int waits_add_start(uint32_t tag, struct job *job, struct err *err)
{
    struct wait *wait;
    return add(tag, advance_start, job, &wait, err);
}

static enum progress advance_end_all(struct wait *wait, UNUSED struct err *err)
{
    if (children_are_ending())
        return PROGRESS_WAITING;
    connection_answer_empty(wait->tag);
    return PROGRESS_ANSWERED;
}

int waits_add_end_all(uint32_t tag, struct err *err)
{
    struct wait *wait;
    return add(tag, advance_end_all, NULL, &wait, err);
}

static struct init_stream_output stream_output(const struct excerpt_stream *stream)
{
    return (struct init_stream_output){buf_span(&stream->head), stream->omitted_bytes,
                                       buf_span(&stream->tail)};
}

static void answer_read(const struct wait *wait, const struct excerpt *excerpt, bool matched)
{
    struct job *job = wait->job;
    bool ended = !job_is_running(job);
    const struct init_output output = {
        .state = (uint8_t)job->state,
        .exit_code = ended ? job->exit_code : 0,
        .signal = ended ? job->signal : 0,
        .saw_oom_kill = job->saw_oom_kill,
        .matched = matched,
        .duration_us = job_duration_us(job),
        .total_bytes = tape_cursor(job->output.log.end),
        .dropped_bytes = excerpt->dropped_bytes,
        .cursor = excerpt->cursor,
        .out = stream_output(&excerpt->streams[STREAM_OUT]),
        .err = stream_output(&excerpt->streams[STREAM_ERR]),
    };
    OWNED_BUF payload = {0};
    init_output_put(&payload, &output);
    connection_answer(wait->tag, &payload);
    if (!(wait->read.flags & INIT_READ_PEEK))
        job->output.unread = excerpt->cursor;
}

static enum progress advance_read(struct wait *wait, struct err *err)
{
    /* Its caller's next step is to free some space, which can't start until the others are gone. */
    if (wait->job->state == INIT_JOB_DISK_FULL && timer_is_running(&wait->patience) &&
        children_are_ending())
        return PROGRESS_WAITING;

    const struct init_read *read = &wait->read;
    const struct capture *output = &wait->job->output;
    uint64_t available = tape_cursor(output->log.end) - read->cursor;
    bool running = job_is_running(wait->job);
    bool matched = wait->finder && finder_search(wait->finder, &output->log);
    bool fills_page =
        !(read->flags & INIT_READ_ENDS) && read->max_bytes > 0 && available >= read->max_bytes;
    bool due = !running || !timer_is_running(&wait->patience) || matched || fills_page ||
               (capture_is_full(output) && !(read->flags & INIT_READ_PEEK));
    if (!due && !((read->flags & INIT_READ_ANY) && available > 0))
        return PROGRESS_WAITING;

    CLEANUP(excerpt_free) struct excerpt excerpt;
    if (excerpt_take(&output->log, read, running, &excerpt) < 0)
        return err_no_memory(err);
    if (!due && excerpt.cursor == read->cursor)
        return PROGRESS_WAITING; /* for the rest of a character */
    answer_read(wait, &excerpt, matched);
    return PROGRESS_ANSWERED;
}

int waits_add_read(uint32_t tag, struct job *job, const struct init_read *read, struct err *err)
{
    uint64_t cursor = read->cursor == INIT_CURSOR_UNREAD ? job->output.unread : read->cursor;
    uint64_t end = tape_cursor(job->output.log.end);
    if (cursor > end)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The cursor is past the end of the output, which has %llu bytes.",
                       (unsigned long long)end);

    OWNED struct finder *finder = NULL;
    if (read->wait_for.length > 0 && !(finder = finder_new(read->wait_for, cursor)))
        return err_no_memory(err);
    struct wait *wait;
    if (add(tag, advance_read, job, &wait, err) < 0)
        return -1;

    wait->read =
        (struct init_read){.flags = read->flags, .cursor = cursor, .max_bytes = read->max_bytes};
    wait->finder = TAKE(finder);
    if (read->wait_ms > 0)
        timer_start(&wait->patience, read->wait_ms);
    if (!(read->flags & INIT_READ_PEEK))
        capture_acknowledge(&job->output, cursor);
    return 0;
}

static enum progress advance_write(struct wait *wait, struct err *err)
{
    size_t taken_bytes;
    if (input_write(&wait->job->input, &wait->write, &taken_bytes, err) < 0)
        return PROGRESS_FAILED;
    if (taken_bytes < wait->write.data.length && timer_is_running(&wait->patience))
        return PROGRESS_WAITING;
    connection_answer_u32(wait->tag, (uint32_t)taken_bytes);
    return PROGRESS_ANSWERED;
}

int waits_add_write(uint32_t tag, struct job *job, const struct init_write *write, struct err *err)
{
    size_t taken_bytes;
    if (input_write(&job->input, write, &taken_bytes, err) < 0)
        return -1;
    if (taken_bytes == write->data.length || write->wait_ms == 0 ||
        waits.held_bytes + write->data.length > HELD_DATA_MAX) {
        connection_answer_u32(tag, (uint32_t)taken_bytes);
        return 0;
    }

    OWNED_BUF data = {0};
    buf_append_span(&data, write->data);
    if (data.failed)
        return err_no_memory(err);
    struct wait *wait;
    if (add(tag, advance_write, job, &wait, err) < 0)
        return -1;

    wait->held_data = data;
    data = (struct buf){0};
    waits.held_bytes += wait->held_data.length;
    wait->write = *write;
    wait->write.data = buf_span(&wait->held_data);
    timer_start(&wait->patience, write->wait_ms);
    return 0;
}

static enum progress advance(struct wait *wait, struct err *err)
{
    if (wait->job && wait->job->failure) {
        *err = *wait->job->failure;
        return PROGRESS_FAILED;
    }
    if (wait->job && wait->job->released)
        return err_set(err, ERR_NOT_FOUND, "The process was killed and forgotten meanwhile.");
    return wait->advance(wait, err);
}

/* Returns whether it got through them all. */
static bool advance_until_congested(void)
{
    list_for_each(struct wait, wait, &waits.all, link) {
        if (connection_is_congested())
            return false;

        struct err err;
        enum progress progress = advance(wait, &err);
        if (progress == PROGRESS_FAILED)
            connection_answer_error(wait->tag, &err);
        if (progress != PROGRESS_WAITING)
            drop(wait);
    }
    return true;
}

void waits_advance(void)
{
    bool complete;
    do {
        complete = advance_until_congested();
        connection_flush();
    } while (!complete && !connection_is_congested());
}

void waits_cancel(uint32_t tag)
{
    list_for_each(struct wait, wait, &waits.all, link) {
        if (wait->tag != tag || (wait->advance != advance_read && wait->advance != advance_write))
            continue;
        struct err err;
        err_set(&err, ERR_UNAVAILABLE, "The call was cancelled.");
        connection_answer_error(tag, &err);
        drop(wait);
    }
}

void waits_drop_all(void)
{
    list_for_each(struct wait, wait, &waits.all, link)
        drop(wait);
}
