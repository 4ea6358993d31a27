#include "mcp-server/front/passes.h"

#include <openssl/sha.h>
#include <search.h>

#include "mcp-server/access/credentials.h"
#include "mcp-server/front/poll.h"
#include "mcp-server/front/sessions.h"
#include "mcp-server/rpc/refusal.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/config/token.h"

#define CHECK_EVERY_MS 2000
/* A new client is let in on a check that is no older. */
#define TRUSTED_MS 3000
/* Its clients stay that long while no runner can say whether it holds. */
#define DOUBT_MS 20000
#define UNUSED_MS 30000
/* After that the others are asked too, so that a silent runner doesn't hold up all of an owner. */
#define FIRST_WAIT_MS 500
#define MOVE_WAIT_MS 3000
#define MOVE_POLL_MS 250

static void *by_hash;

static int compare(const void *a, const void *b)
{
    return strcmp(((const struct pass *)a)->hash, ((const struct pass *)b)->hash);
}

bool pass_is_bound(const struct pass *pass)
{
    return json_has(pass->credential, "sandbox") || credential_is_code(pass->credential);
}

static void cut_off(struct pass *pass)
{
    list_for_each(struct pass_holder, holder, &pass->holders, link)
        if (holder->stream)
            stream_break(holder->stream);
    sessions_close_idle(pass, NULL, INT64_MAX);
}

static void accept_proof(struct pass *pass, struct runner *runner, json_t *answer)
{
    static const char *const essentials[] = {"owner", "standing"};
    json_t *credential = json_object_get(answer, "credential");
    for (size_t i = 0; i < ARRAY_LENGTH(essentials); i++)
        if (json_has(pass->credential, essentials[i]) &&
            !json_equal(json_object_get(pass->credential, essentials[i]),
                        json_object_get(credential, essentials[i])))
            cut_off(pass);

    if (!json_equal(pass->credential, credential) && json_array_append(pass->proofs, answer) == 0) {
        pass->credential = credential;
        pass->greeting = json_object_get(answer, "greeting");
        json_object_set_new(pass->greeting, "ok", json_true());
    }
    runner_release(&pass->home);
    pass->home = runner_hold(runner);
    pass->checked_ms = clock_monotonic_ms();
}

static int ask_one(struct pass *pass, struct runner *runner, struct err *err)
{
    OWNED_RUNNER *held = runner_hold(runner);
    OWNED_JSON *answer = NULL;
    int64_t deadline_ms = clock_monotonic_ms() + FIRST_WAIT_MS;
    if (poll_one(held, json_copy(pass->question), deadline_ms, &answer, err) < 0)
        return -1;
    accept_proof(pass, held, answer);
    return 0;
}

static int explain_unknown(const struct pass *pass, const struct poll *poll, struct err *err)
{
    /* The runner's words say what is wrong with an issuer's token. */
    if (json_has(pass->question, "token"))
        return -1;
    if (!pass->is_one_runners || (poll->unheard[0] == '\0' && !runners_any_draining()))
        return err_set(err, ERR_DENIED, "The token or link is wrong, has expired or was revoked.");
    return err_set_retry(
        err, ERR_UNAVAILABLE, 2,
        "No runner that answers knows this token or link. It has ended, or its sandbox is "
        "on a runner that is down, or is moving. Try again.");
}

/* Runners may differ for a while, as a new file of tokens reaches them. */
static int ask_all(struct pass *pass, struct err *err)
{
    OWNED_POLL poll = {0};
    if (poll_start(&poll, json_copy(pass->question), err) < 0)
        return -1;
    bool is_denied = false;
    runners_explain_none(err);
    for (struct ballot *ballot; (ballot = poll_next(&poll, FIBER_FOREVER));) {
        if (json_has(ballot->answer, "credential")) {
            accept_proof(pass, ballot->runner, ballot->answer);
            return 0;
        }
        if (ballot->answer && !is_denied && local_error_read(ballot->answer, err) < 0)
            is_denied = err->code == ERR_DENIED;
    }
    return is_denied ? explain_unknown(pass, &poll, err) : -1;
}

/* Every runner judges an issuer's token alike, and that takes a signature's check. */
static int ask(struct pass *pass, struct err *err)
{
    bool is_issuers = json_has(pass->question, "token");
    struct runner *first = is_issuers ? runners_pick(pass->hash, NULL) : pass->home;
    if (first && first->is_up && !runner_lags(first)) {
        if (ask_one(pass, first, err) == 0)
            return 0;
        if (is_issuers && err->code == ERR_DENIED)
            return -1;
    }

    /* No runner knows the links of a sandbox while it is between two. */
    int64_t deadline_ms = clock_monotonic_ms() + MOVE_WAIT_MS;
    while (ask_all(pass, err) < 0) {
        if (!pass->is_one_runners || !runners_any_draining() || clock_monotonic_ms() >= deadline_ms)
            return -1;
        fiber_sleep(MOVE_POLL_MS);
    }
    return 0;
}

static void renew(struct pass *pass)
{
    struct err err;
    pass->check_count++;
    pass->has_failed = ask(pass, &err) < 0;
    if (!pass->has_failed)
        return;
    pass->failure = err;
    if (err.code == ERR_DENIED || clock_monotonic_ms() > pass->checked_ms + DOUBT_MS) {
        pass->checked_ms = 0;
        cut_off(pass);
    }
}

/* It skips the question if one has been answered after `since_ms`. Those who queue share one. */
static int check(struct pass *pass, int64_t since_ms, struct err *err)
{
    uint64_t count = pass->check_count;
    fiber_lock(&pass->checking, FIBER_FOREVER);
    bool is_fresh = pass->checked_ms > since_ms;
    if (!is_fresh && pass->check_count == count)
        renew(pass);
    fiber_unlock(&pass->checking);
    if (is_fresh || !pass->has_failed)
        return 0;
    *err = pass->failure;
    return -1;
}

int pass_check(struct pass *pass, struct err *err)
{
    return check(pass, clock_monotonic_ms(), err);
}

static void keeper_main(void *context)
{
    OWNED struct pass *pass = context;
    for (;;) {
        int64_t now_ms = clock_monotonic_ms();
        if (list_is_empty(&pass->holders) &&
            (pass->checked_ms == 0 || now_ms > pass->used_ms + UNUSED_MS))
            break;
        struct err ignored;
        sessions_close_idle(pass, NULL, now_ms - UNUSED_MS);
        if (fiber_wait(&pass->ended, now_ms + CHECK_EVERY_MS) || pass->checked_ms == 0)
            continue;
        if (!list_is_empty(&pass->holders) || pass->used_ms >= now_ms)
            pass_check(pass, &ignored);
    }
    sessions_close_idle(pass, NULL, INT64_MAX);
    tdelete(pass, &by_hash, compare);
    json_decref(pass->proofs);
    json_decref(pass->question);
    runner_release(&pass->home);
}

static int add(const struct pass *like, struct span secret, struct pass **out_pass, struct err *err)
{
    /* Our own tokens go no further than this front. */
    bool is_ours =
        span_starts_with(secret, TOKEN_PREFIX) || span_starts_with(secret, TOKEN_LINK_PREFIX);
    OWNED_JSON *question = json_pack("{s:s, s:o}", "ask", "prove", is_ours ? "hash" : "token",
                                     is_ours ? json_string(like->hash) : json_from_bytes(secret));
    OWNED struct pass *pass = malloc(sizeof(*pass));
    OWNED_JSON *proofs = json_array();
    if (!question || !pass || !proofs)
        return err_no_memory(err);
    *pass = *like;
    pass->is_one_runners = span_starts_with(secret, TOKEN_PREFIX TOKEN_ONE_RUNNER_MARK) ||
                           span_starts_with(secret, TOKEN_LINK_PREFIX TOKEN_ONE_RUNNER_MARK);
    list_init(&pass->idle);
    list_init(&pass->holders);
    fiber_lock_init(&pass->checking);
    fiber_queue_init(&pass->ended);
    if (!tsearch(pass, &by_hash, compare))
        return err_no_memory(err);
    if (fiber_start(keeper_main, pass, NULL, err) < 0) {
        tdelete(pass, &by_hash, compare);
        return -1;
    }
    pass->question = TAKE(question);
    pass->proofs = TAKE(proofs);
    *out_pass = TAKE(pass);
    return 0;
}

static bool has_expired(const struct pass *pass)
{
    return json_has(pass->credential, "expires_ms") &&
           json_get_integer(pass->credential, "expires_ms") <= clock_wall_ms();
}

int pass_take(struct pass_holder *holder, struct span secret, struct err *err)
{
    /* If `tokens_file` has only its hash, no runner ever sees it. */
    if (span_starts_with(secret, TOKEN_PREFIX) && token_is_guessable(secret))
        return err_set(err, ERR_DENIED, "The token is wrong, has expired or was revoked.");

    struct pass like = {0};
    uint8_t hash[SHA256_DIGEST_LENGTH];
    if (!SHA256(secret.data, secret.length, hash))
        return err_no_memory(err);
    text_encode_hex(like.hash, span_of(hash, sizeof(hash)));

    struct pass **found = tfind(&like, &by_hash, compare);
    struct pass *pass = found ? *found : NULL;
    if (!pass && add(&like, secret, &pass, err) < 0)
        return -1;
    holder->pass = pass;
    list_append(&pass->holders, &holder->link);

    /* What one runner keeps can be revoked at any moment, and its owner expects that to hold. */
    int64_t now_ms = clock_monotonic_ms();
    bool is_cacheable = !pass->is_one_runners && !pass_is_bound(pass) && !has_expired(pass);
    if (is_cacheable && pass->checked_ms > MAX(now_ms - TRUSTED_MS, 0))
        return 0;

    /* If it fails, this client is to hear why. */
    struct stream *stream = TAKE(holder->stream);
    int result = check(pass, is_cacheable ? MAX(now_ms - TRUSTED_MS, 0) : INT64_MAX, err);
    holder->stream = stream;
    return result;
}

void pass_put_back(struct pass_holder *holder)
{
    struct pass *pass = TAKE(holder->pass);
    if (!pass)
        return;
    list_remove(&holder->link);
    pass->used_ms = clock_monotonic_ms();
    if (pass->checked_ms == 0)
        fiber_wake_all(&pass->ended);
}
