#include "runtime/code/talk.h"

#include "runtime/base/clock.h"
#include "runtime/base/text.h"

#define READ_BYTES (256 * KIB)
#define STRAY_BYTES 200
#define NOISE_WINDOW_BYTES (64 * KIB)
#define NOISE_BYTES 1200

struct talk_id talk_id_of(const struct request_id *request)
{
    struct talk_id id;
    text_encode_hex(id.text, span_of(request->bytes, sizeof(request->bytes)));
    return id;
}

void talk_close(struct talk *talk)
{
    job_release(&talk->job);
    json_lines_free(&talk->lines);
    buf_free(&talk->reply);
    buf_free(&talk->stray);
    *talk = (struct talk){0};
}

/* Takes no output, and leaves it unread. */
static int look(struct talk *talk, uint64_t cursor, const char *text, struct err *err)
{
    OWNED_BUF reply = {0};
    struct init_read read = {
        .flags = INIT_READ_PEEK, .cursor = cursor, .wait_for = span_of_string(text)};
    return job_read(&talk->job, read, &reply, &talk->last, err);
}

int talk_open(struct talk *talk, struct sandbox *sandbox, const char *kind, const char *name,
              struct init_start start, struct err *err)
{
    start.request = job_request_named(kind, name);
    start.kind = INIT_JOB_COMMAND;
    start.flags |= INIT_START_RESIDENT;
    talk->lines.max_bytes = TALK_RECEIVE_MAX;
    return job_start(sandbox, start, &talk->job, err);
}

void talk_end(struct talk *talk)
{
    job_forget(&talk->job);
    talk_close(talk);
}

static void move(struct talk *talk, uint64_t cursor, bool is_rereading)
{
    talk->cursor = cursor;
    talk->is_rereading = is_rereading;
    talk->unused = span_of("", 0);
    json_lines_free(&talk->lines);
    talk->lines = (struct json_lines){.max_bytes = TALK_RECEIVE_MAX};
}

int talk_seek(struct talk *talk, const char *id, uint64_t back_bytes, bool *out_is_known,
              struct err *err)
{
    if (look(talk, INIT_CURSOR_UNREAD, NULL, err) < 0)
        return -1;
    uint64_t unread = talk->last.cursor;
    uint64_t earliest =
        MIN(unread, talk->last.total_bytes - MIN(talk->last.total_bytes, back_bytes));
    if (look(talk, earliest, id, err) < 0)
        return -1;
    *out_is_known = talk->last.matched;
    move(talk, talk->last.matched ? earliest : unread, false);
    return 0;
}

int talk_rewind(struct talk *talk, bool *out_is_kept, struct err *err)
{
    OWNED_BUF reply = {0};
    struct init_read read = {.flags = INIT_READ_PEEK, .max_bytes = 1};
    if (job_read(&talk->job, read, &reply, &talk->last, err) < 0)
        return -1;
    *out_is_kept = talk->last.dropped_bytes == 0;
    move(talk, 0, true);
    return 0;
}

/* It goes in one write, so that no other caller's can come between its parts. */
int talk_send(struct talk *talk, const struct request_id *once, json_t *message, struct err *err)
{
    OWNED_JSON *owned = message;
    OWNED_BUF line = {0};
    if (json_object_set_new(owned, "jsonrpc", json_string("2.0")) < 0)
        return err_no_memory(err);
    json_append(&line, owned);
    buf_append_byte(&line, '\n');
    if (line.failed)
        return err_no_memory(err);
    if (line.length > TALK_SEND_MAX)
        return err_set(
            err, ERR_LIMIT,
            "That takes more than 1 MB as JSON. Put the data in a file with file_write.");

    size_t taken;
    struct init_write write = {.request = once ? *once : request_id_new(), .data = buf_span(&line)};
    if (job_write(&talk->job, write, &taken, err) < 0)
        return -1;
    if (taken == line.length)
        return 0;
    job_forget(&talk->job);
    return err_set(err, ERR_UNAVAILABLE,
                   "It had stopped reading its input, and is now ended. The next call starts it.");
}

void talk_cancel(struct talk *talk, const char *id)
{
    struct err ignored;
    talk_send(
        talk, NULL,
        json_pack("{s:s, s:{s:s}}", "method", "notifications/cancelled", "params", "requestId", id),
        &ignored);
}

/* An answer that can't be parsed still ends the wait for it. */
static int check_unreadable(struct talk *talk, const char *id, enum json_line kind, struct err *err)
{
    if (kind == JSON_LINE_READY) {
        if (talk->stray.length == 0)
            text_append_printable(&talk->stray,
                                  span_slice(buf_span(&talk->lines.line), 0, STRAY_BYTES));
        if (!span_starts_with(buf_span(&talk->lines.line), "{"))
            return 0;
        json_lines_drop(&talk->lines, 0);
    }
    OWNED_JSON *found = json_scan_id(&talk->lines.scan);
    if (!span_equal(json_span(found), span_of_string(id)))
        return 0;
    if (kind == JSON_LINE_READY)
        return err_wrap(err, "Its answer can't be read");
    return err_set(err, ERR_LIMIT, "Its answer is longer than %d MB. Ask for less.",
                   (int)(TALK_RECEIVE_MAX / MIB));
}

/* Leaves `out_message` NULL once all that was read is used. */
static int next_message(struct talk *talk, const char *id, json_t **out_message, struct err *err)
{
    for (enum json_line kind;
         (kind = json_lines_feed(&talk->lines, &talk->unused)) != JSON_LINE_NONE;) {
        if (kind == JSON_LINE_READY &&
            json_parse(buf_span(&talk->lines.line), out_message, err) == 0)
            return 0;
        if (check_unreadable(talk, id, kind, err) < 0)
            return -1;
    }
    return 0;
}

static int read_more(struct talk *talk, int64_t deadline_ms, struct err *err)
{
    struct init_read read = {.flags = INIT_READ_ANY | (talk->is_rereading ? INIT_READ_PEEK : 0),
                             .cursor = talk->cursor,
                             .max_bytes = READ_BYTES,
                             .wait_ms = (uint32_t)MAX(deadline_ms - clock_monotonic_ms(), 1)};
    buf_truncate(&talk->reply, 0);
    if (job_read(&talk->job, read, &talk->reply, &talk->last, err) < 0)
        return -1;
    talk->cursor = talk->last.cursor;
    talk->unused = talk->last.out.head;
    return 0;
}

int talk_await(struct talk *talk, const char *id, int64_t deadline_ms, talk_listener *listener,
               void *context, json_t **out_answer, struct err *err)
{
    OWNED_JSON *answer = NULL;
    for (bool has_read = false;;) {
        OWNED_JSON *message = NULL;
        if (next_message(talk, id, &message, err) < 0)
            return -1;
        if (json_has(message, "method")) {
            if (listener)
                listener(talk, message, context);
        } else if (!answer && json_member_is(message, "id", id)) {
            answer = json_incref(message);
        }
        /* Also after the answer, where no later call will read what we have. */
        if (message && !(answer && talk->is_rereading))
            continue;

        if (answer) {
            *out_answer = TAKE(answer);
            return TALK_ANSWERED;
        }
        if (has_read && talk->last.state != INIT_JOB_RUNNING &&
            talk->cursor >= talk->last.total_bytes)
            return TALK_ENDED;
        if (has_read && clock_monotonic_ms() >= deadline_ms)
            return TALK_LATE;
        if (fiber_is_cancelled())
            return err_set(err, ERR_UNAVAILABLE, "The call was cancelled.");
        if (read_more(talk, deadline_ms, err) < 0)
            return -1;
        has_read = true;
    }
}

void talk_describe_noise(struct talk *talk, struct buf *out)
{
    if (talk->stray.length > 0)
        buf_printf(out, "\nOn stdout it printed what is not JSON: %s", buf_string(&talk->stray));

    struct err ignored;
    if (look(talk, 0, NULL, &ignored) < 0)
        return;
    OWNED_BUF reply = {0};
    struct init_output output;
    uint64_t total = talk->last.total_bytes;
    struct init_read read = {.flags = INIT_READ_PEEK,
                             .cursor = total - MIN(total, NOISE_WINDOW_BYTES),
                             .max_bytes = NOISE_WINDOW_BYTES};
    if (job_read(&talk->job, read, &reply, &output, &ignored) < 0 || output.err.head.length == 0)
        return;
    struct span errors = output.err.head;
    errors = span_slice(errors, errors.length - MIN(errors.length, NOISE_BYTES), SIZE_MAX);
    errors.length -= errors.data[errors.length - 1] == '\n';
    buf_append_string(out, "\nIts stderr ends:\n");
    text_append_valid(out, span_slice(errors, text_cut_head(errors), SIZE_MAX));
}
