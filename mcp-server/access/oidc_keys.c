#include "mcp-server/access/oidc_keys.h"

#include <cjose/cjose.h>
#include <openssl/err.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/base/text.h"
#include "runtime/fetcher/protocol.h"
#include "runtime/loop/socket.h"
#include "runtime/oidc/jwks.h"
#include "runtime/sandbox/launcher_client.h"
#include "runtime/sandbox/sandbox.h"

#define REFRESH_MS INT64_C(300000)
#define RETRY_MS 15000
/* Anyone can send a token with a new key's name, so this is the least between such fetches. */
#define ASK_PAUSE_MS 5000
#define ASK_WAIT_MS 10000 /* within the edge's wait for a greeting */
/* Nobody has vouched for those that wait, and each holds a connection and a parsed token. */
#define WAITERS_MAX 64
/* Checks that fail get a tenth of the daemon's thread, beyond a first 50 ms. */
#define FAILURE_SHARE 10
#define FAILURE_BURST_US (FAILURE_SHARE * INT64_C(50000))
#define QUEUED_MAX 256
#define FETCHER_WAIT_MS ((int64_t)4 * FETCHER_REQUEST_SECONDS * 1000)

static json_t *settings_of(const struct oidc_keys *keys)
{
    return json_object_get(keys->runtime->config.document, "oidc");
}

static bool are_fetched(const struct oidc_keys *keys)
{
    return settings_of(keys) && !json_has(settings_of(keys), "jwks_file");
}

static void replace(struct oidc_keys *keys, json_t *set)
{
    keys->generation += !json_equal(set, keys->set);
    json_incref(set);
    json_decref(keys->set);
    keys->set = set;
    buf_truncate(&keys->trouble, 0);
}

static int ask_fetcher(struct runtime *runtime, const json_t *settings, struct buf *out_answer,
                       struct err *err)
{
    OWNED_BUF request = {0};
    json_append(&request, settings);
    uint8_t *room = buf_reserve(out_answer, FETCHER_PACKET_MAX);
    if (request.failed || !room)
        return err_no_memory(err);

    OWNED_FD fd = -1;
    OWNED_SOCKET *socket = NULL;
    if (launcher_call(runtime->launcher, &(struct launcher_request){.op = LAUNCHER_FETCHER}, NULL,
                      &fd, err) < 0)
        return -1;
    if (fd_set_nonblocking(fd) < 0)
        return err_from_errno(err, "connect to " FETCHER_PROGRAM);
    if (socket_new(fd_take(&fd), &socket, err) < 0)
        return -1;

    int64_t deadline_ms = clock_monotonic_ms() + FETCHER_WAIT_MS;
    ssize_t length = socket_write_all(socket, buf_span(&request), deadline_ms)
                         ?: socket_read(socket, room, FETCHER_PACKET_MAX, deadline_ms);
    if (length <= 0)
        return err_set(err, ERR_UNAVAILABLE, FETCHER_PROGRAM " gave no answer.");
    buf_commit(out_answer, (size_t)length);
    return 0;
}

static int fetch(struct oidc_keys *keys, json_t **out_set, struct err *err)
{
    OWNED_JSON *request =
        json_pack("{s:O, s:O*}", "issuer", json_object_get(settings_of(keys), "issuer"), "jwks_url",
                  json_object_get(settings_of(keys), "jwks_url"));
    OWNED_BUF text = {0};
    OWNED_JSON *answer = NULL;
    if (ask_fetcher(keys->runtime, request, &text, err) < 0 ||
        json_parse(buf_span(&text), &answer, err) < 0)
        return -1;
    if (json_has(answer, "error"))
        return err_set(err, ERR_UNAVAILABLE, "%s", json_get_string(answer, "error") ?: "");
    return jwks_parse(buf_span(&text), out_set, err);
}

static void refresh(struct oidc_keys *keys)
{
    OWNED_JSON *set = NULL;
    struct err err;
    keys->due_ms = clock_monotonic_ms() + REFRESH_MS;
    keys->is_fetching = true;
    int result = fetch(keys, &set, &err);
    keys->is_fetching = false;
    fiber_wake_all(&keys->fetched);
    if (!are_fetched(keys))
        return;
    if (result == 0) {
        replace(keys, set);
        return;
    }

    bool is_news = keys->trouble.length == 0;
    buf_truncate(&keys->trouble, 0);
    text_append_printable(&keys->trouble, span_of_string(err.message));
    if (is_news)
        log_line("fetch the OIDC issuer's keys: %s", buf_string(&keys->trouble));
    keys->due_ms = MIN(keys->due_ms, clock_monotonic_ms() + RETRY_MS);
}

static void keys_main(void *context)
{
    struct oidc_keys *keys = context;
    for (;;) {
        if (are_fetched(keys) && clock_monotonic_ms() >= keys->due_ms)
            refresh(keys);
        else
            fiber_wait(&keys->wanted, are_fetched(keys) ? keys->due_ms : FIBER_FOREVER);
    }
}

static void want_now(struct oidc_keys *keys)
{
    keys->due_ms = 0;
    fiber_wake_all(&keys->wanted);
}

void oidc_keys_follow_config(struct oidc_keys *keys)
{
    json_t *filed = json_object_get(keys->runtime->config.files, "jwks");
    if (are_fetched(keys))
        want_now(keys);
    else
        replace(keys, json_is_object(filed) ? filed : NULL);
}

int oidc_keys_start(struct oidc_keys *keys, struct runtime *runtime, struct err *err)
{
    *keys = (struct oidc_keys){.runtime = runtime, .asked_ms = -ASK_PAUSE_MS};
    fiber_queue_init(&keys->wanted);
    fiber_queue_init(&keys->fetched);
    fiber_lock_init(&keys->turn);
    oidc_keys_follow_config(keys);
    return fiber_start(keys_main, keys, NULL, err);
}

static bool is_signed_by(const json_t *key, struct span text)
{
    OWNED_BUF key_text = {0};
    json_append(&key_text, key);
    cjose_jwk_t *jwk = cjose_jwk_import(buf_string(&key_text), key_text.length, NULL);
    cjose_jws_t *jws = cjose_jws_import((const char *)text.data, text.length, NULL);
    bool is_signed = jwk && jws && cjose_jws_verify(jws, jwk, NULL);
    if (jws)
        cjose_jws_release(jws);
    if (jwk)
        cjose_jwk_release(jwk);
    ERR_clear_error();
    return is_signed;
}

enum verdict {
    VERDICT_GOOD,
    VERDICT_FORGED, /* the key that it names didn't sign it */
    VERDICT_UNKNOWN_KEY,
    VERDICT_NO_TURN,
};

static enum verdict judge(const struct oidc_keys *keys, struct span text, const json_t *header)
{
    enum verdict verdict = VERDICT_UNKNOWN_KEY;
    size_t index;
    const json_t *key;
    json_array_foreach(json_object_get(keys->set, "keys"), index, key) {
        if (!jwks_key_fits(key, header))
            continue;
        if (is_signed_by(key, text))
            return VERDICT_GOOD;
        if (json_has(key, "kid") && json_has(header, "kid"))
            verdict = VERDICT_FORGED;
    }
    return verdict;
}

/* A good token looks like a forgery until it is checked, so all take turns. */
static enum verdict judge_in_turn(struct oidc_keys *keys, struct span text, const json_t *header,
                                  int64_t deadline_ms)
{
    if (keys->queued >= QUEUED_MAX)
        return VERDICT_NO_TURN;
    keys->queued++;
    bool has_turn = fiber_lock(&keys->turn, deadline_ms);
    keys->queued--;
    if (!has_turn)
        return VERDICT_NO_TURN;
    int64_t rest_ms = (keys->rested_us - FAILURE_BURST_US - clock_read_us(CLOCK_MONOTONIC)) / 1000;
    if (rest_ms > 0)
        fiber_sleep(rest_ms);

    int64_t began_us = clock_read_us(CLOCK_THREAD_CPUTIME_ID);
    enum verdict verdict = judge(keys, text, header);
    if (verdict != VERDICT_GOOD)
        keys->rested_us = MAX(keys->rested_us, clock_read_us(CLOCK_MONOTONIC)) +
                          FAILURE_SHARE * (clock_read_us(CLOCK_THREAD_CPUTIME_ID) - began_us);
    fiber_unlock(&keys->turn);
    return verdict;
}

static bool is_fetch_due(const struct oidc_keys *keys)
{
    return are_fetched(keys) && (keys->is_fetching || keys->due_ms == 0);
}

static bool await_fetch(struct oidc_keys *keys, int64_t deadline_ms)
{
    if (!is_fetch_due(keys) || keys->waiters >= WAITERS_MAX)
        return false;
    keys->waiters++;
    bool has_ended = fiber_wait(&keys->fetched, deadline_ms);
    keys->waiters--;
    return has_ended;
}

int oidc_keys_verify(struct oidc_keys *keys, struct span text, const json_t *header,
                     struct err *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + ASK_WAIT_MS;
    enum verdict verdict = judge_in_turn(keys, text, header, deadline_ms);
    /* A fetch that is under way may have begun before the key was made, so there may be two. */
    for (int round = 0; round < 2 && verdict == VERDICT_UNKNOWN_KEY; round++) {
        if (!is_fetch_due(keys) && clock_monotonic_ms() >= keys->asked_ms + ASK_PAUSE_MS) {
            keys->asked_ms = clock_monotonic_ms();
            want_now(keys);
        }
        unsigned generation = keys->generation;
        bool has_ended = await_fetch(keys, deadline_ms);
        /* Keys may also come between a deadline and this fiber's turn. */
        if (keys->generation != generation)
            verdict = judge_in_turn(keys, text, header, deadline_ms);
        if (!has_ended)
            break;
    }

    if (verdict == VERDICT_GOOD)
        return 0;
    if (verdict == VERDICT_NO_TURN)
        return err_set_retry(err, ERR_UNAVAILABLE, 1,
                             "Too many tokens wait to be checked. Try again.");
    if (verdict == VERDICT_FORGED ||
        (keys->set && keys->trouble.length == 0 && !is_fetch_due(keys)))
        return err_set(err, ERR_DENIED, "No key of the issuer has signed this token.");
    return err_set_retry(
        err, ERR_UNAVAILABLE, ASK_PAUSE_MS / 1000,
        "This token can't be checked now, since the issuer's keys can't be had. Try again. "
        "The operator can see why with: paddock doctor");
}
