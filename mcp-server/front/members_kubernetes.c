/*
 * The runners' pods. Each round lists them, and then watches from that list's version until the
 * server ends the watch. So whatever goes wrong, the next round starts from the whole truth.
 */
#include <curl/curl.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "mcp-server/front/pods.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/config/site.h"

/* A page must stay within JSON_VALUES_MAX, and a pod has up to a few thousand. */
#define PAGE_PODS 50
#define PAGES_MAX 1000
#define ANSWER_MAX_BYTES (16 * MIB)
#define ACCOUNT_FILE_MAX_BYTES (64 * KIB)
#define CONNECT_SECONDS 3
#define LIST_SECONDS 10
#define WATCH_SECONDS 120
#define KEEPALIVE_SECONDS 5
#define PAUSE_MIN_SECONDS 1
#define PAUSE_MAX_SECONDS 4

static struct {
    const char *api;
    const char *folder;
    const char *selector;
    uint16_t port;
} settings;

struct round {
    struct source *source;
    CURL *curl;
    struct buf pods_url;
    struct pods pods;
    struct buf answer; /* of a watch, only the line that is incomplete */
    bool is_watching;
    char problem[CURL_ERROR_SIZE];
};

int kubernetes_open(const json_t *given, struct err *err)
{
    settings.api = json_get_string(given, "api");
    settings.folder = json_get_string(given, "account_folder");
    settings.selector = json_get_string(given, "selector");
    settings.port = (uint16_t)json_get_integer(given, "port") ?: SITE_DEFAULT_PORT;
    if (!settings.api || !settings.folder || !settings.selector)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The API, the account or the selector is missing.");
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return err_set(err, ERR_INTERNAL, "libcurl could not start.");
    return 0;
}

static int report(struct round *round)
{
    if (round->pods.members.failed)
        return -1;
    source_report(round->source, buf_span(&round->pods.members), NULL);
    return 0;
}

static long status_of(const struct round *round)
{
    long status = 0;
    curl_easy_getinfo(round->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_body(char *data, size_t size UNUSED, size_t length, void *context)
{
    struct round *round = context;
    struct buf *answer = &round->answer;
    buf_append(answer, data, length);
    if (answer->failed || answer->length > ANSWER_MAX_BYTES)
        return 0;
    if (!round->is_watching || status_of(round) != 200)
        return length;
    for (const uint8_t *end; (end = memchr(buf_string(answer), '\n', answer->length));) {
        size_t line_length = (size_t)(end - answer->data);
        if (pods_take_event(&round->pods, span_of(answer->data, line_length)) < 0 ||
            report(round) < 0)
            return 0;
        buf_consume(answer, line_length + 1);
    }
    return length;
}

static int read_account(const char *name, struct buf *out_text, struct err *err)
{
    OWNED_BUF path = {0};
    buf_printf(&path, "%s/%s", settings.folder, name);
    if (file_read_at(AT_FDCWD, buf_string(&path), ACCOUNT_FILE_MAX_BYTES, out_text, err) < 0)
        return -1;
    buf_truncate(out_text, strcspn(buf_string(out_text), "\r\n"));
    return 0;
}

static void put_escaped(struct buf *out, const char *before, const char *text)
{
    buf_append_string(out, before);
    text_encode_percent(out, span_of_string(text), "");
}

#define SET(option, value) (curl_easy_setopt(round->curl, CURLOPT_##option, value) == CURLE_OK)

/* The account's files are read anew, since Kubernetes replaces them. Only its CA is trusted. */
static int prepare(struct round *round, struct err *err)
{
    OWNED_BUF token = {0};
    OWNED_BUF namespace = {0};
    OWNED_BUF ca_path = {0};
    if (read_account("token", &token, err) < 0 || read_account("namespace", &namespace, err) < 0)
        return -1;
    buf_printf(&ca_path, "%s/ca.crt", settings.folder);
    buf_append_string(&round->pods_url, settings.api);
    put_escaped(&round->pods_url, "/api/v1/namespaces/", buf_string(&namespace));
    put_escaped(&round->pods_url, "/pods?labelSelector=", settings.selector);

    round->curl = curl_easy_init();
    bool is_set = round->curl && !ca_path.failed && !round->pods_url.failed &&
                  SET(CAINFO, buf_string(&ca_path)) && SET(CAPATH, NULL) && SET(PROXY, "") &&
                  SET(HTTPAUTH, CURLAUTH_BEARER) && SET(XOAUTH2_BEARER, buf_string(&token)) &&
                  SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(NOSIGNAL, 1L) &&
                  SET(USERAGENT, "paddock/" PADDOCK_VERSION) &&
                  SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS) && SET(TCP_KEEPALIVE, 1L) &&
                  SET(TCP_KEEPIDLE, (long)KEEPALIVE_SECONDS) &&
                  SET(TCP_KEEPINTVL, (long)KEEPALIVE_SECONDS) && SET(ERRORBUFFER, round->problem) &&
                  SET(WRITEFUNCTION, on_body) && SET(WRITEDATA, round);
    return is_set ? 0 : err_set(err, ERR_INTERNAL, "libcurl could not be set up");
}

static int explain_refusal(const struct round *round, struct err *err)
{
    OWNED_JSON *answer = NULL;
    json_parse(buf_span(&round->answer), &answer, err);
    long status = status_of(round);
    return err_set(err, ERR_UNAVAILABLE, "it answers %ld (%.500s)%s", status,
                   json_get_string(answer, "message") ?: "with no reason",
                   status == 403 ? ". The front's service account must be allowed to list and "
                                   "watch pods"
                                 : "");
}

static int fetch(struct round *round, const struct buf *query, long seconds, struct err *err)
{
    OWNED_BUF url = {0};
    buf_printf(&url, "%s%s", buf_string(&round->pods_url), buf_string(query));
    buf_free(&round->answer);
    if (query->failed || url.failed || !SET(URL, buf_string(&url)) || !SET(TIMEOUT, seconds))
        return err_no_memory(err);
    CURLcode result = curl_easy_perform(round->curl);
    long status = status_of(round);
    if (status != 0 && status != 200)
        return explain_refusal(round, err);
    /* Of most failures, the details differ each time, and would fill the log. */
    if (result != CURLE_OK && !(round->is_watching && status == 200))
        return err_set(err, ERR_UNAVAILABLE, "%s",
                       result == CURLE_PEER_FAILED_VERIFICATION ? round->problem
                                                                : curl_easy_strerror(result));
    return 0;
}

static int list(struct round *round, struct buf *out_version, struct err *err)
{
    OWNED_BUF next = {0};
    for (int count = 0; count < PAGES_MAX; count++) {
        OWNED_BUF query = {0};
        buf_printf(&query, "&limit=%d", PAGE_PODS);
        if (count > 0)
            put_escaped(&query, "&continue=", buf_string(&next));
        buf_truncate(&next, 0);
        if (fetch(round, &query, LIST_SECONDS, err) < 0)
            return -1;
        if (pods_take_page(&round->pods, buf_span(&round->answer), &next, out_version) < 0)
            break;
        if (next.length == 0)
            return 0;
    }
    return err_set(err, ERR_UNAVAILABLE, "its answer is no list of pods");
}

static int run_round(struct round *round, struct err *err)
{
    OWNED_BUF version = {0};
    if (prepare(round, err) < 0 || list(round, &version, err) < 0)
        return -1;
    if (report(round) < 0)
        return err_no_memory(err);

    OWNED_BUF query = {0};
    buf_printf(&query, "&watch=true&timeoutSeconds=%d", WATCH_SECONDS);
    put_escaped(&query, "&resourceVersion=", buf_string(&version));
    round->is_watching = true;
    return fetch(round, &query, WATCH_SECONDS + LIST_SECONDS, err);
}

void kubernetes_follow(struct source *source)
{
    for (unsigned pause = 0;; sleep(pause)) {
        struct err err;
        struct round round = {.source = source, .pods.port = settings.port};
        if (run_round(&round, &err) == 0) {
            pause = PAUSE_MIN_SECONDS;
        } else {
            err_record(&err, ERR_UNAVAILABLE,
                       "Kubernetes does not tell which runners there are: %s.", err.message);
            source_fail(source, err.message);
            pause = MIN(pause + 1, PAUSE_MAX_SECONDS);
        }
        curl_easy_cleanup(round.curl);
        buf_free(&round.pods_url);
        buf_free(&round.pods.members);
        buf_free(&round.answer);
    }
}
