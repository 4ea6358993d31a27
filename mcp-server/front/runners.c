#include "mcp-server/front/runners.h"

#include <stdio.h>

#include "mcp-server/front/line.h"
#include "mcp-server/front/poll.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"

#define HEARTBEAT_MS 1000
#define LAG_MS 1000
#define SILENCE_MS 10000
/* Long enough for a daemon to start again, and short enough for a client to hear of a dead one. */
#define RETURN_MS 3000
#define REDIAL_SOON_MS 100
#define REDIAL_MS 1000
#define RETRY_AFTER_SECONDS 2

struct list runners = {&runners, &runners};

static struct {
    bool is_known;
    bool is_complete;
    char trouble[ERR_MESSAGE_MAX];
    uint64_t last_serial;
    struct fiber_queue changed;
} roll = {.changed.waiting = {&roll.changed.waiting, &roll.changed.waiting}};

struct runner *runner_hold(struct runner *runner)
{
    if (runner)
        runner->holders++;
    return runner;
}

void runner_release(struct runner **runner)
{
    struct runner *released = TAKE(*runner);
    if (!released || --released->holders > 0)
        return;
    json_decref(released->state);
    free(released);
}

/* Each would take the other's names in the shared place for its own. */
static int check_name(const struct runner *runner, const json_t *state, struct err *err)
{
    const json_t *name = json_object_get(state, "name");
    list_for_each(struct runner, other, &runners, link)
        if (other != runner && other->is_up &&
            json_equal(json_object_get(other->state, "name"), name))
            return err_set(err, ERR_CONFLICT,
                           "It calls itself \"%s\", as %s does. List each runner once, and give "
                           "each a \"cluster.name\" of its own.",
                           json_string_value(name), other->member.name);
    return 0;
}

bool runner_put_differences(const struct runner *runner, struct buf *out)
{
    const struct runner *first = NULL;
    list_for_each(struct runner, other, &runners, link)
        first = first ?: other->is_up ? other : NULL;

    size_t count = 0;
    const char *key;
    json_t *digest;
    json_object_foreach(json_object_get(runner->state, "settings"), key, digest) {
        const json_t *theirs =
            first ? json_object_get(json_object_get(first->state, "settings"), key) : NULL;
        if (theirs && !json_equal(digest, theirs))
            buf_printf(out, "%s\"%s\"", count++ > 0 ? ", " : "", key);
    }
    if (count > 0)
        buf_printf(out, " in its config differs from runner %s's.", first->member.name);
    return count > 0;
}

/* It is served all the same, since a change reaches one runner after another. */
static void log_differences(struct runner *runner)
{
    OWNED_BUF text = {0};
    bool differs = runner_put_differences(runner, &text);
    if (differs && !runner->differs)
        log_line("runner %s: %s", runner->member.name, buf_string(&text));
    runner->differs = differs;
}

static int ask_state(struct runner *runner, struct err *err)
{
    OWNED_JSON *state = NULL;
    runner->asked_ms = clock_monotonic_ms();
    if (poll_one(runner, json_pack("{s:s, s:b}", "ask", "state", "gather", runners_any_draining()),
                 runner->asked_ms + SILENCE_MS, &state, err) < 0)
        return -1;
    runner->asked_ms = 0;
    if (!runner->is_up && check_name(runner, state, err) < 0)
        return -1;
    json_decref(runner->state);
    runner->state = TAKE(state);
    log_differences(runner);
    return 0;
}

/* Returns when the runner is lost. */
static void keep_in_touch(struct runner *runner, struct err *err)
{
    while (ask_state(runner, err) == 0) {
        if (!runner->is_up) {
            log_line("runner %s is up", runner->member.name);
            runner->is_up = true;
            fiber_wake_all(&roll.changed);
        }
        poll_await_loss(runner, clock_monotonic_ms() + HEARTBEAT_MS);
    }
}

static void note_loss(struct runner *runner, const struct err *why)
{
    bool is_news = runner->is_up || runner->down_ms == 0;
    if (runner->is_member && (is_news || why->code != runner->trouble.code))
        log_line("runner %s is down: %s", runner->member.name, why->message);
    if (is_news)
        runner->down_ms = clock_monotonic_ms();
    runner->is_up = false;
    runner->trouble = *why;
    fiber_wake_all(&roll.changed);
}

static void keeper_main(void *context)
{
    OWNED_RUNNER *runner = context;
    while (runner->is_member) {
        struct err err;
        if (poll_connect(runner, &err) == 0)
            keep_in_touch(runner, &err);
        note_loss(runner, &err);
        line_abort_all(runner);
        poll_disconnect(runner);
        bool is_recent = clock_monotonic_ms() - runner->down_ms < RETURN_MS;
        fiber_sleep(is_recent ? REDIAL_SOON_MS : REDIAL_MS);
    }
}

static int add(const struct member *member, struct err *err)
{
    OWNED struct runner *runner = malloc(sizeof(*runner));
    if (!runner)
        return err_no_memory(err);
    *runner = (struct runner){
        .holders = 1, .serial = ++roll.last_serial, .member = *member, .is_member = true};
    list_init(&runner->lines);
    if (fiber_start(keeper_main, runner, NULL, err) < 0)
        return -1;
    list_append(&runners, &TAKE(runner)->link);
    return 0;
}

static const struct member *find_member(const struct member *members, size_t count,
                                        const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(members[i].name, name) == 0)
            return &members[i];
    return NULL;
}

static void update(struct runner *runner, const struct member *member)
{
    if (!member) {
        log_line("runner %s has left", runner->member.name);
        runner->is_member = false;
        list_remove(&runner->link);
    }
    /* One whose name merely can't be looked up now keeps the links that it has. */
    if (!member || (member->has_address && runner->member.has_address &&
                    !address_equal(&member->address, &runner->member.address)))
        line_abort_all(runner);
    if (member && (member->has_address || !runner->is_up))
        runner->member = *member;
}

static bool is_listed(const char *name)
{
    list_for_each(struct runner, runner, &runners, link)
        if (strcmp(runner->member.name, name) == 0)
            return true;
    return false;
}

void runners_follow(const struct member *members, size_t count, bool is_complete,
                    const char *trouble)
{
    roll.is_known = true;
    roll.is_complete = is_complete;
    snprintf(roll.trouble, sizeof(roll.trouble), "%s", trouble ?: "");
    list_for_each(struct runner, runner, &runners, link)
        update(runner, find_member(members, count, runner->member.name));
    for (size_t i = 0; i < count; i++) {
        struct err err;
        if (!is_listed(members[i].name) && add(&members[i], &err) < 0) {
            log_line("add runner %s: %s", members[i].name, err.message);
            roll.is_complete = false;
        }
    }
    fiber_wake_all(&roll.changed);
}

bool runner_lags(const struct runner *runner)
{
    return runner->asked_ms != 0 && clock_monotonic_ms() - runner->asked_ms > LAG_MS;
}

bool runner_await(struct runner *runner)
{
    while (!runner->is_up && runner->is_member && runner->state &&
           clock_monotonic_ms() < runner->down_ms + RETURN_MS)
        fiber_wait(&roll.changed, runner->down_ms + RETURN_MS);
    return runner->is_up && runner->is_member;
}

int runner_explain_absence(const struct runner *runner, struct err *err)
{
    return err_set_retry(
        err, ERR_UNAVAILABLE, RETRY_AFTER_SECONDS,
        "Runner %s has stopped answering, so what was asked of it may or may not have "
        "happened. Its sandboxes are back with their files when it is.",
        runner->member.name);
}

struct runner *runners_find(uint64_t serial)
{
    list_for_each(struct runner, runner, &runners, link)
        if (runner->serial == serial)
            return runner;
    return NULL;
}

/* FNV-1a, and then a mix, since only the order of the results matters. All fronts agree on it. */
static uint32_t weigh(const char *affinity, const char *name)
{
    uint64_t hash = 0xCBF29CE484222325;
    for (const char *const *text = (const char *const[]){affinity, name, NULL}; *text; text++)
        for (const char *at = *text; *at; at++)
            hash = (hash ^ (uint8_t)*at) * 0x100000001B3;
    return (uint32_t)(((hash ^ hash >> 32) * 0x9E3779B97F4A7C15) >> 32);
}

struct runner *runners_pick(const char *affinity, const struct runner *but)
{
    struct runner *best = NULL;
    uint64_t best_rank = 0;
    list_for_each(struct runner, runner, &runners, link) {
        uint64_t fitness =
            4 * (runner != but) + 2 * !runner_lags(runner) + !runner_is_draining(runner);
        uint64_t rank = fitness << 32 | weigh(affinity, runner->member.name);
        if (runner->is_up && rank >= best_rank) {
            best = runner;
            best_rank = rank;
        }
    }
    return best;
}

const char *runners_absent(void)
{
    list_for_each(struct runner, runner, &runners, link)
        if (!runner->is_up)
            return runner->member.name;
    return roll.is_complete ? NULL : "(unknown)";
}

bool runners_any_draining(void)
{
    list_for_each(struct runner, runner, &runners, link)
        if (runner->is_up && runner_is_draining(runner))
            return true;
    return false;
}

const char *runners_list_trouble(void)
{
    return roll.trouble[0] != '\0' ? roll.trouble : NULL;
}

static bool have_all_been_tried(void)
{
    list_for_each(struct runner, runner, &runners, link)
        if (!runner->is_up && runner->down_ms == 0)
            return false;
    return roll.is_known;
}

bool runners_await_start(int64_t deadline_ms)
{
    static bool has_started;
    while (!has_started && !(has_started = have_all_been_tried()))
        if (!fiber_wait(&roll.changed, deadline_ms))
            return false;
    return true;
}

int runners_explain_none(struct err *err)
{
    return err_set_retry(err, ERR_UNAVAILABLE, RETRY_AFTER_SECONDS,
                         "%s. Try again; if it lasts, the front's log says why.",
                         list_is_empty(&runners) ? "This cluster has no runner"
                                                 : "No runner answers");
}
