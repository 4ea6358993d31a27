#include "runtime/puller/web.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>

#include "runtime/puller/blob.h"

#define CONNECT_SECONDS 15L
#define STALL_SECONDS 30L
#define STALL_BYTES_PER_SECOND 64L
#define RECEIVE_BYTES (256L * 1024)
#define REDIRECTS_MAX 10
#define REFUSAL_MAX_BYTES (64 * KIB)
#define IDLE_MAX 16

static struct {
    const struct reach *reach;
    struct curl_blob trust;
    pthread_mutex_t lock;
    CURL *idle[IDLE_MAX]; /* each keeps its connections */
    size_t idle_count;
} web = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* A request to one URL. */
struct hop {
    const struct web_request *request;
    struct web_answer *answer;
    CURL *curl;
    struct curl_slist *headers;
    struct curl_slist *pin;
    bool is_pinned; /* to `address` */
    struct address address;
    bool uses_proxy;
    bool has_dialled;
    bool has_refused; /* an address, and `err` says why */
    bool has_failed;  /* and `err` says why */
    bool allows_plain;
    struct buf refusal;
    struct err *err;
};

int web_open(const struct reach *reach, struct span trust, struct err *err)
{
    web.reach = reach;
    web.trust = (struct curl_blob){(void *)trust.data, trust.length, CURL_BLOB_NOCOPY};
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return err_set(err, ERR_INTERNAL, "libcurl could not start.");
    return 0;
}

static CURL *handle_take(void)
{
    pthread_mutex_lock(&web.lock);
    CURL *curl = web.idle_count > 0 ? web.idle[--web.idle_count] : NULL;
    pthread_mutex_unlock(&web.lock);
    return curl ?: curl_easy_init();
}

static void hop_free(struct hop *hop)
{
    if (hop->curl)
        curl_easy_reset(hop->curl);
    pthread_mutex_lock(&web.lock);
    if (hop->curl && web.idle_count < IDLE_MAX)
        web.idle[web.idle_count++] = TAKE(hop->curl);
    pthread_mutex_unlock(&web.lock);
    curl_easy_cleanup(hop->curl);
    curl_slist_free_all(hop->headers);
    curl_slist_free_all(hop->pin);
    buf_free(&hop->refusal);
}

/* The check is of the very address that is dialled, so no second look-up can change it. */
static curl_socket_t on_socket(void *context, curlsocktype purpose UNUSED, struct curl_sockaddr *to)
{
    struct hop *hop = context;
    struct origin plain = hop->answer->origin;
    struct err ignored;
    plain.is_plain = true;
    plain.port = plain.port == 443 ? 80 : plain.port;
    if (hop->uses_proxy) {
        hop->allows_plain = reach_check(web.reach, &plain, NULL, false, &ignored) == 0;
    } else if (reach_check_socket(web.reach, &hop->answer->origin, &to->addr, hop->err) < 0) {
        hop->has_refused = true;
        return CURL_SOCKET_BAD;
    } else {
        hop->allows_plain = reach_check_socket(web.reach, &plain, &to->addr, &ignored) == 0;
    }
    hop->has_dialled = true;
    return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
}

static const char *header(const struct hop *hop, const char *name, size_t index)
{
    struct curl_header *found;
    return curl_easy_header(hop->curl, name, index, CURLH_HEADER, -1, &found) == CURLHE_OK
               ? found->value
               : NULL;
}

static void read_head(struct hop *hop)
{
    struct web_answer *answer = hop->answer;
    curl_off_t seconds = 0;
    curl_easy_getinfo(hop->curl, CURLINFO_RESPONSE_CODE, &answer->status);
    curl_easy_getinfo(hop->curl, CURLINFO_RETRY_AFTER, &seconds);
    answer->retry_after_seconds = header(hop, "retry-after", 0) ? MAX(seconds, 0) : -1;
    oci_digest_parse(span_of_string(header(hop, "docker-content-digest", 0)), &answer->digest);

    if (answer->status == 206)
        answer->range_start = answer_range_start(header(hop, "content-range", 0) ?: "");
    const char *value;
    for (size_t i = 0; (value = header(hop, "www-authenticate", i)); i++)
        challenge_offer(&answer->challenge, value);
}

static size_t on_content(char *data, size_t size UNUSED, size_t length, void *context)
{
    struct hop *hop = context;
    if (hop->answer->status == 0)
        read_head(hop);
    if (hop->answer->status != 200 && hop->answer->status != 206) {
        buf_append(&hop->refusal, data, length);
        return hop->refusal.failed || hop->refusal.length > REFUSAL_MAX_BYTES ? 0 : length;
    }
    hop->has_failed = hop->request->write(hop->request->context, hop->answer, span_of(data, length),
                                          hop->err) < 0;
    return hop->has_failed ? 0 : length;
}

static int on_tick(void *context, curl_off_t a UNUSED, curl_off_t b UNUSED, curl_off_t c UNUSED,
                   curl_off_t d UNUSED)
{
    struct hop *hop = context;
    hop->has_failed = hop->has_failed || channel_pause(hop->request->channel_fd, 0, hop->err) < 0;
    return hop->has_failed;
}

PRINTF_LIKE(2, 3) static bool add_line(struct curl_slist **lines, const char *format, ...)
{
    OWNED char *line = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&line, format, arguments) < 0)
        line = NULL;
    va_end(arguments);
    struct curl_slist *longer = line ? curl_slist_append(*lines, line) : NULL;
    *lines = longer ?: *lines;
    return longer != NULL;
}

static bool set_options(struct hop *hop, CURLU *url)
{
    const struct web_request *request = hop->request;
    bool is_home = !hop->answer->is_elsewhere;
#define SET(option, value) (curl_easy_setopt(hop->curl, CURLOPT_##option, value) == CURLE_OK)
    return (!is_home || !request->authorization ||
            add_line(&hop->headers, "Authorization: %s", request->authorization)) &&
           (!is_home || !request->form || SET(POSTFIELDS, request->form)) &&
           (!request->accept || add_line(&hop->headers, "Accept: %s", request->accept)) &&
           (request->range_start == 0 ||
            add_line(&hop->headers, "Range: bytes=%" PRIu64 "-", request->range_start)) &&
           (!hop->is_pinned ||
            add_line(&hop->pin, address_is_v4(&hop->address) ? "::%s:" : "::[%s]:",
                     address_format(&hop->address).text)) &&
           SET(CURLU, url) && SET(HTTPHEADER, hop->headers) && SET(CONNECT_TO, hop->pin) &&
           SET(USERAGENT, "paddock/" PADDOCK_VERSION) &&
           SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(CAINFO_BLOB, &web.trust) &&
           SET(CAINFO, NULL) && SET(CAPATH, NULL) &&
           SET(PROXY, hop->uses_proxy ? web.reach->proxy : "") && SET(NOPROXY, "") &&
           SET(NOSIGNAL, 1L) && SET(BUFFERSIZE, RECEIVE_BYTES) &&
           SET(CONNECTTIMEOUT, CONNECT_SECONDS) && SET(LOW_SPEED_TIME, STALL_SECONDS) &&
           SET(LOW_SPEED_LIMIT, STALL_BYTES_PER_SECOND) && SET(OPENSOCKETFUNCTION, on_socket) &&
           SET(OPENSOCKETDATA, hop) && SET(WRITEFUNCTION, on_content) && SET(WRITEDATA, hop) &&
           SET(XFERINFOFUNCTION, on_tick) && SET(XFERINFODATA, hop) && SET(NOPROGRESS, 0L);
#undef SET
}

static int explain_failure(struct hop *hop, CURLcode result)
{
    struct web_answer *answer = hop->answer;
    struct oci_registry name = origin_format(&answer->origin);
    long proxy_status = 0;
    curl_easy_getinfo(hop->curl, CURLINFO_HTTP_CONNECTCODE, &proxy_status);
    answer->has_stalled = result == CURLE_OPERATION_TIMEDOUT;
    answer->may_lack_tls = hop->allows_plain && !answer->origin.is_plain && !answer->is_elsewhere &&
                           (result == CURLE_SSL_CONNECT_ERROR || result == CURLE_COULDNT_CONNECT ||
                            proxy_status >= 300);
    if (hop->has_failed || (hop->has_refused && !hop->has_dialled))
        return -1;
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        return err_set(hop->err, ERR_DENIED,
                       "The certificate of %s is not trusted. If it comes from a private "
                       "authority, the operator can set \"ca_file\" in config.json.",
                       name.text);
    if (proxy_status >= 300)
        return err_set(hop->err, proxy_status < 500 ? ERR_DENIED : ERR_UNAVAILABLE,
                       "The proxy answered %ld for %s. The operator can check \"proxy\" and "
                       "\"no_proxy\" in config.json.",
                       proxy_status, name.text);
    return err_set(hop->err, ERR_UNAVAILABLE, "The connection to %s%s %s: %s.%s", name.text,
                   hop->uses_proxy ? ", through the proxy," : "",
                   answer->has_stalled ? "stalled" : "failed", curl_easy_strerror(result),
                   result == CURLE_SSL_CONNECT_ERROR
                       ? " If it has no TLS, the operator can list it in "
                         "\"plain_http_registries\" in config.json."
                       : "");
}

static int perform(struct hop *hop, CURLU *url)
{
    hop->is_pinned = reach_find_pin(web.reach, &hop->answer->origin, &hop->address);
    hop->uses_proxy = reach_uses_proxy(web.reach, &hop->answer->origin);
    if (hop->uses_proxy && reach_check_proxied(web.reach, &hop->answer->origin, &hop->is_pinned,
                                               &hop->address, hop->err) < 0)
        return -1;
    if (!hop->curl || !set_options(hop, url))
        return err_set(hop->err, ERR_INTERNAL, "libcurl refused the request's options.");

    CURLcode result = curl_easy_perform(hop->curl);
    if (hop->answer->status == 0)
        read_head(hop);
    hop->answer->error_code = answer_error_code(buf_span(&hop->refusal));
    /* A refusal stands, whatever becomes of its content. */
    if (result == CURLE_OK || (hop->answer->status >= 300 && !hop->has_failed))
        return 0;
    explain_failure(hop, result);
    /* After a failed look-up, libcurl 7.88 keeps its buffer, and then refuses to size it anew. */
    curl_easy_cleanup(TAKE(hop->curl));
    return -1;
}

static void part_free(char **part)
{
    curl_free(*part);
}

static void url_free(CURLU **url)
{
    curl_url_cleanup(*url);
}

/* `text` may be relative to `url`. It may hold a signature, so no error quotes it. */
static int move_to(CURLU *url, const char *text, struct origin *out_origin, struct err *err)
{
    CLEANUP(part_free) char *scheme = NULL;
    CLEANUP(part_free) char *host = NULL;
    CLEANUP(part_free) char *port = NULL;
    if (!text || curl_url_set(url, CURLUPART_URL, text, CURLU_DISALLOW_USER) ||
        curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) ||
        curl_url_get(url, CURLUPART_HOST, &host, 0) ||
        curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) ||
        origin_parse(scheme, host, port, out_origin, err) < 0)
        return err_set(err, ERR_DENIED,
                       "The registry points to something that is no HTTP or HTTPS URL.");
    return 0;
}

int web_send(const struct web_request *request, struct web_answer *out_answer, struct err *err)
{
    CLEANUP(url_free) CURLU *url = curl_url();
    struct origin home;
    *out_answer = (struct web_answer){0};
    if (!url)
        return err_no_memory(err);
    if (move_to(url, request->url, &home, err) < 0)
        return -1;

    struct origin origin = home;
    bool is_elsewhere = false;
    for (int redirects = 0; redirects <= REDIRECTS_MAX; redirects++) {
        /* For good: one that is sent back could have us ask for anything with the token. */
        is_elsewhere |= !origin_equal(&origin, &home);
        *out_answer = (struct web_answer){.origin = origin, .is_elsewhere = is_elsewhere};
        CLEANUP(hop_free) struct hop hop = {request, out_answer, handle_take(), .err = err};
        if (perform(&hop, url) < 0)
            return -1;
        if (out_answer->status / 100 != 3)
            return 0;
        if (move_to(url, header(&hop, "location", 0), &origin, err) < 0)
            return -1;
    }
    return err_set(err, ERR_DENIED, "%s redirects more than %d times.", origin_format(&home).text,
                   REDIRECTS_MAX);
}
