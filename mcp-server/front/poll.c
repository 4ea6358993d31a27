/* Whoever asks never waits to write, so a runner that has stalled holds up no other. */
#include "mcp-server/front/poll.h"

#include <stdio.h>

#include "mcp-server/front/line.h"
#include "mcp-server/front/protocol.h"
#include "mcp-server/rpc/refusal.h"
#include "runtime/json/scan.h"

/*
 * A client decides how large some questions are. Those over this size go one at a time, or they
 * could queue up before everyone else's, and before the heartbeat.
 */
#define SMALL_BYTES (8 * KIB)
static struct fiber_lock large_turn = {
    .queue.waiting = {&large_turn.queue.waiting, &large_turn.queue.waiting}};

struct questions {
    struct line *line;
    struct list ballots; /* oldest first */
    struct buf unsent;
    struct fiber_queue unsent_grew;
    bool is_lost;
    unsigned fibers;
    struct fiber_queue ending;
};

static void note_unheard(struct poll *poll, const char *name)
{
    snprintf(poll->unheard, sizeof(poll->unheard), "%s", name);
}

static void settle(struct ballot *ballot, json_t *answer)
{
    if (!answer)
        note_unheard(ballot->poll, ballot->runner->member.name);
    list_remove(&ballot->link);
    ballot->answer = json_incref(answer);
    ballot->is_settled = true;
    fiber_wake_all(&ballot->poll->changed);
}

static void end_fiber(struct questions *questions)
{
    questions->is_lost = true;
    questions->fibers--;
    line_abort(questions->line);
    list_for_each(struct ballot, ballot, &questions->ballots, link)
        settle(ballot, NULL);
    fiber_wake_all(&questions->unsent_grew);
    fiber_wake_all(&questions->ending);
}

static void reader_main(void *context)
{
    struct questions *questions = context;
    for (json_t *answer; line_read_json(questions->line, &answer) == 0; json_decref(answer)) {
        if (json_get_bool(answer, "is_draining"))
            json_object_set_new(questions->line->runner->state, "is_draining", json_true());
        list_for_each(struct ballot, ballot, &questions->ballots, link) {
            /* One without an id refuses the link itself. */
            if (!json_has(answer, "id") || ballot->poll->id == json_get_integer(answer, "id")) {
                settle(ballot, answer);
                break;
            }
        }
    }
    end_fiber(questions);
}

static void writer_main(void *context)
{
    struct questions *questions = context;
    while (!questions->is_lost) {
        OWNED_BUF batch = questions->unsent;
        questions->unsent = (struct buf){0};
        if (batch.failed || (batch.length > 0 && line_write(questions->line, buf_span(&batch)) < 0))
            break;
        if (batch.length == 0)
            fiber_wait(&questions->unsent_grew, FIBER_FOREVER);
    }
    end_fiber(questions);
}

int poll_connect(struct runner *runner, struct err *err)
{
    struct questions *questions = runner->questions = calloc(1, sizeof(*questions));
    if (!questions)
        return err_no_memory(err);
    list_init(&questions->ballots);
    fiber_queue_init(&questions->unsent_grew);
    fiber_queue_init(&questions->ending);
    if (line_open(runner, NULL, &questions->line, err) < 0 ||
        fiber_start(reader_main, questions, NULL, err) < 0)
        return -1;
    questions->fibers++;
    if (fiber_start(writer_main, questions, NULL, err) < 0)
        return -1;
    questions->fibers++;
    return 0;
}

void poll_await_loss(struct runner *runner, int64_t deadline_ms)
{
    if (!runner->questions->is_lost)
        fiber_wait(&runner->questions->ending, deadline_ms);
}

void poll_disconnect(struct runner *runner)
{
    OWNED struct questions *questions = TAKE(runner->questions);
    if (!questions)
        return;
    while (questions->fibers > 0)
        fiber_wait(&questions->ending, FIBER_FOREVER);
    line_close(&questions->line);
    buf_free(&questions->unsent);
}

static void ask(struct poll *poll, struct runner *runner, struct span text)
{
    struct questions *questions = runner->questions;
    struct ballot *ballot = &poll->ballots[poll->count++];
    *ballot = (struct ballot){.runner = runner_hold(runner), .poll = poll};
    list_init(&ballot->link);
    if (!questions || questions->is_lost ||
        (poll->is_large && questions->unsent.length > FRONT_QUESTION_MAX_BYTES)) {
        settle(ballot, NULL);
        return;
    }
    list_append(&questions->ballots, &ballot->link);
    buf_append_span(&questions->unsent, text);
    fiber_wake_all(&questions->unsent_grew);
}

/* Takes `question`. */
static int prepare(struct poll *poll, json_t *question, size_t most, struct buf *out_text,
                   struct err *err)
{
    static int64_t last_id;
    OWNED_JSON *owned = question;
    poll->ballots = calloc(most + 1, sizeof(struct ballot));
    poll->id = ++last_id;
    fiber_queue_init(&poll->changed);
    if (!poll->ballots || json_object_set_new(owned, "id", json_integer(poll->id)) < 0)
        return err_no_memory(err);
    json_append(out_text, owned);
    buf_append_byte(out_text, '\n');
    /* A runner would hang up on it, and all other clients would feel that. */
    struct json_scan scan = {0};
    json_scan_feed(&scan, buf_span(out_text));
    if (out_text->length > FRONT_QUESTION_MAX_BYTES || scan.deepest >= JSON_DEPTH_MAX ||
        scan.values >= JSON_VALUES_MAX)
        return err_set(err, ERR_LIMIT, "The request is too large, or nested too deeply.");
    return out_text->failed ? err_no_memory(err) : 0;
}

/* About how long it is as text, without the cost of writing it. */
// NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth
static size_t measure(json_t *value)
{
    size_t bytes = sizeof("null") + json_string_length(value);
    for (size_t i = 0; i < json_array_size(value); i++)
        bytes += measure(json_array_get(value, i));
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member) {
        bytes += strlen(key) + measure(member);
    }
    return bytes;
}

int poll_start(struct poll *poll, json_t *question, struct err *err)
{
    poll->is_large = measure(question) > SMALL_BYTES && fiber_lock(&large_turn, FIBER_FOREVER);
    size_t count = 0;
    list_for_each(struct runner, runner, &runners, link)
        count++;
    OWNED_BUF text = {0};
    if (prepare(poll, question, count, &text, err) < 0)
        return -1;
    note_unheard(poll, runners_absent() ?: "");
    list_for_each(struct runner, runner, &runners, link)
        if (runner->is_up)
            ask(poll, runner, buf_span(&text));
    return poll->count > 0 ? 0 : runners_explain_none(err);
}

struct ballot *poll_next(struct poll *poll, int64_t deadline_ms)
{
    for (;;) {
        bool has_open = false;
        for (struct ballot *ballot = poll->ballots; ballot < poll->ballots + poll->count;
             ballot++) {
            has_open |= !ballot->is_settled;
            if (ballot->is_settled && !ballot->is_counted) {
                ballot->is_counted = true;
                return ballot;
            }
        }
        if (!has_open || !fiber_wait(&poll->changed, deadline_ms))
            return NULL;
    }
}

void poll_free(struct poll *poll)
{
    for (size_t i = 0; i < poll->count; i++) {
        list_remove(&poll->ballots[i].link);
        json_decref(poll->ballots[i].answer);
        runner_release(&poll->ballots[i].runner);
    }
    free(poll->ballots);
    if (poll->is_large)
        fiber_unlock(&large_turn);
    *poll = (struct poll){0};
}

int poll_one(struct runner *runner, json_t *question, int64_t deadline_ms, json_t **out_answer,
             struct err *err)
{
    OWNED_POLL poll = {0};
    OWNED_BUF text = {0};
    if (prepare(&poll, question, 1, &text, err) < 0)
        return -1;
    ask(&poll, runner, buf_span(&text));
    struct ballot *ballot = poll_next(&poll, deadline_ms);
    if (!ballot || !ballot->answer)
        return err_set(err, ERR_UNAVAILABLE,
                       ballot ? "The runner has hung up." : "The runner is silent.");
    if (json_has(ballot->answer, "error"))
        return local_error_read(ballot->answer, err);
    *out_answer = TAKE(ballot->answer);
    return 0;
}
