#include "mcp-server/front/placement.h"

#include "mcp-server/front/poll.h"
#include "mcp-server/rpc/refusal.h"
#include "runtime/base/clock.h"

/* Once there is an offer, a slow runner's is not worth more of a wait. */
#define STRAGGLER_MS 500
/* A step of nearness outweighs so much load, or else so many sandboxes. */
#define NEARNESS_LOAD 0.01
#define NEARNESS_SANDBOXES 8.0
#define RETRY_AFTER_SECONDS 5

static json_t *ask_for_offer(const struct client *client, const struct wish *wish)
{
    static const char *const telling[] = {"image",  "template", "snapshot", "isolation",
                                          "docker", "memory",   "volumes"};
    json_t *arguments = json_object();
    for (size_t i = 0; i < ARRAY_LENGTH(telling); i++)
        if (json_has(wish->arguments, telling[i]))
            json_object_set(arguments, telling[i], json_object_get(wish->arguments, telling[i]));
    // clang-format off
    return json_pack("{s:s, s:O, s:{s:O*, s:O*}, s:o, s:O*, s:o*}",
        "ask", "offer",
        "credential", client->pass->credential,
        "hello",
            "policy", json_object_get(client->hello, "policy"),
            "policy_text", json_object_get(client->hello, "policy_text"),
        "arguments", arguments,
        "key", json_is_string(wish->key) ? wish->key : NULL,
        "ticket", wish->ticket ? json_from_request_id(wish->ticket) : NULL);
    // clang-format on
}

static bool is_offer(const struct ballot *ballot)
{
    return json_has(ballot->answer, "load");
}

static bool has_room(const struct ballot *ballot)
{
    return is_offer(ballot) && !json_has(ballot->answer, "refusal");
}

static bool all_open_ones_lag(const struct poll *poll)
{
    for (size_t i = 0; i < poll->count; i++)
        if (!poll->ballots[i].is_counted && !poll->ballots[i].answer &&
            !runner_lags(poll->ballots[i].runner))
            return false;
    return true;
}

static void gather_offers(struct poll *poll, bool needs_all)
{
    int64_t deadline_ms = FIBER_FOREVER;
    for (struct ballot *ballot; (ballot = poll_next(poll, deadline_ms));) {
        if (deadline_ms == FIBER_FOREVER && is_offer(ballot) && !needs_all)
            deadline_ms = clock_monotonic_ms() + STRAGGLER_MS;
        if (deadline_ms != FIBER_FOREVER && all_open_ones_lag(poll))
            return;
    }
}

/* The lowest is best. */
static double cost_of(const struct ballot *ballot, const struct wish *wish)
{
    const json_t *offer = ballot->answer;
    double capacity = MAX(json_get_number(ballot->runner->state, "capacity"), 1);
    /* Only the runner that saved a VM's memory has it. */
    double step = json_get_bool(wish->arguments, "memory")
                      ? 1
                      : MAX(NEARNESS_LOAD, NEARNESS_SANDBOXES / capacity);
    return json_get_number(offer, "load") + ballot->runner->placing / capacity -
           step * json_get_number(offer, "nearness");
}

static int rank_of(const struct ballot *ballot)
{
    if (!is_offer(ballot))
        return 0;
    return json_get_bool(ballot->answer, "is_repeat") ? 5
           : json_get_bool(ballot->answer, "has")     ? 4
           : has_room(ballot)                         ? 3
           : !runner_is_draining(ballot->runner)      ? 2
                                                      : 1;
}

/* Among equals the first wins, and each front starts elsewhere each time. */
static const struct ballot *find_best(const struct poll *poll, const struct wish *wish,
                                      const struct runner *bound)
{
    static size_t turn;
    const struct ballot *best = &poll->ballots[++turn % poll->count];
    for (size_t i = 0; i < poll->count; i++) {
        const struct ballot *ballot = &poll->ballots[(turn + i) % poll->count];
        if (ballot->runner == bound)
            return ballot;
        if (rank_of(ballot) > rank_of(best) ||
            (rank_of(ballot) == rank_of(best) && cost_of(ballot, wish) < cost_of(best, wish)))
            best = ballot;
    }
    return best;
}

static int explain_refusal(const struct poll *poll, const struct ballot *best, struct err *err)
{
    if (!is_offer(best)) {
        for (size_t i = 0; i < poll->count; i++)
            if (poll->ballots[i].answer)
                return local_error_read(poll->ballots[i].answer, err);
        return runners_explain_none(err);
    }

    struct err why;
    local_error_read(json_object_get(best->answer, "refusal"), &why);
    err_record(err, why.code,
               "No runner of the cluster has room for a sandbox. Try again in %u s, or stop or "
               "delete some. Runner %s says: %s",
               why.retry_after_seconds ?: RETRY_AFTER_SECONDS, best->runner->member.name,
               why.message);
    err->retry_after_seconds = why.retry_after_seconds ?: RETRY_AFTER_SECONDS;
    return -1;
}

int placement_choose(const struct client *client, const struct wish *wish, struct runner *bound,
                     bool is_optional, struct placement *out_placement, struct err *err)
{
    OWNED_POLL poll = {0};
    if (poll_start(&poll, ask_for_offer(client, wish), err) < 0)
        return -1;
    gather_offers(&poll, json_has(wish->arguments, "volumes"));

    const struct ballot *best = find_best(&poll, wish, bound);
    bool will_do =
        is_offer(best) && (is_optional || has_room(best) || json_get_bool(best->answer, "has"));
    if (!bound && !will_do)
        return explain_refusal(&poll, best, err);

    struct placement placement = {.runner = runner_hold(bound ?: best->runner)};
    for (size_t i = 0; i < poll.count; i++) {
        if (poll.ballots[i].runner == placement.runner)
            continue;
        placement.running += (uint32_t)json_get_integer(poll.ballots[i].answer, "running");
        placement.stored += (uint32_t)json_get_integer(poll.ballots[i].answer, "stored");
    }
    *out_placement = placement;
    return 0;
}
