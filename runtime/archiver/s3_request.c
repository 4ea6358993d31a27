#include "runtime/archiver/s3_request.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <nettle/sha2.h>
#include <stdio.h>

#include "runtime/archiver/place.h"
#include "runtime/archiver/s3_refusal.h"
#include "runtime/archiver/s3_xml.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/network/proxy_settings.h"

#define CONNECT_MS 10000L
#define STALL_MS 60000L
#define HASTY_MS 3000L
#define ATTEMPTS 3
#define RETRY_MS 200
#define DOCUMENT_MAX_BYTES (8 * MIB)

static struct {
    json_t *config;
    json_t *network;
    CURL *curl; /* one, so that its connection is used again */
    const char *proxy;
    struct buf prefix;
    bool is_hasty;
} s3;

struct transfer {
    const struct s3_request *request;
    struct buf text;
    bool has_failed; /* and `err` says why */
    struct err *err;

    /* What `write` has got. A further attempt asks for the rest of that version. */
    uint64_t written_bytes;
    char etag[S3_ETAG_BYTES];

    /* Of the present attempt. */
    bool is_writing;
    uint64_t repeated_bytes; /* that are yet to come, and that `write` already has */
    curl_off_t moved_bytes;
    int64_t moved_ms;
};

static const char *setting(const char *name)
{
    return json_get_string(s3.config, name) ?: "";
}

static const char *find_proxy(void)
{
    char *host = NULL;
    char *port = NULL;
    CURLU *url = curl_url();
    bool is_direct = url && curl_url_set(url, CURLUPART_URL, setting("endpoint"), 0) == CURLUE_OK &&
                     curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                     curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                     proxy_is_bypassed(json_get_string(s3.network, "no_proxy") ?: "", host,
                                       (uint16_t)strtoul(port, NULL, 10));
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(url);
    return is_direct ? "" : json_get_string(s3.network, "proxy") ?: "";
}

int s3_open(json_t *config, json_t *network, struct err *err)
{
    s3.config = json_incref(config);
    s3.network = json_incref(network);
    if (!json_has(config, "secret"))
        return err_set(err, ERR_DENIED,
                       "There are no credentials for the bucket \"%s\". The operator can set "
                       "\"archive_credentials\" in config.json, or AWS_ACCESS_KEY_ID and "
                       "AWS_SECRET_ACCESS_KEY, and restart Paddock.",
                       setting("bucket"));
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || !(s3.curl = curl_easy_init()))
        return err_set(err, ERR_INTERNAL, "libcurl could not start.");
    s3.proxy = find_proxy();
    return 0;
}

void s3_begin(const char *folder, bool is_hasty)
{
    buf_printf(&s3.prefix, "%s%s/", setting("prefix"), folder);
    s3.is_hasty = is_hasty;
}

const char *s3_prefix(void)
{
    return buf_string(&s3.prefix);
}

void s3_answer_free(struct s3_answer *answer)
{
    json_decref(answer->document);
    *answer = (struct s3_answer){0};
}

static long status_now(void)
{
    long status = 0;
    curl_easy_getinfo(s3.curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static const char *header_now(const char *name)
{
    struct curl_header *found;
    return curl_easy_header(s3.curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value
                                                                                     : NULL;
}

/* A server may ignore Range, and start again. */
static int begin_writing(struct transfer *transfer)
{
    char rest[32];
    snprintf(rest, sizeof(rest), "bytes %" PRIu64 "-", transfer->written_bytes);
    const char *etag = header_now("etag") ?: "";
    bool is_whole = status_now() == 200;
    if ((transfer->written_bytes > 0 && strcmp(etag, transfer->etag) != 0) ||
        !(is_whole || span_starts_with(span_of_string(header_now("content-range")), rest)))
        return err_set(transfer->err, ERR_UNAVAILABLE,
                       "The object changed in the bucket while it was read. Try again.");
    snprintf(transfer->etag, sizeof(transfer->etag), "%s", etag);
    transfer->repeated_bytes = is_whole ? transfer->written_bytes : 0;
    transfer->is_writing = true;
    return 0;
}

static int write_content(struct transfer *transfer, struct span bytes)
{
    if (!transfer->is_writing && begin_writing(transfer) < 0)
        return -1;
    struct span fresh = span_slice(bytes, transfer->repeated_bytes, SIZE_MAX);
    transfer->repeated_bytes -= bytes.length - fresh.length;
    transfer->written_bytes += fresh.length;
    return transfer->request->write(fresh, transfer->err);
}

static size_t on_content(char *data, size_t size UNUSED, size_t length, void *context)
{
    struct transfer *transfer = context;
    if (transfer->request->write && status_now() / 100 == 2) {
        transfer->has_failed = write_content(transfer, span_of(data, length)) < 0;
        transfer->moved_ms = clock_monotonic_ms();
        return transfer->has_failed ? 0 : length;
    }
    buf_append(&transfer->text, data, length);
    return transfer->text.failed || transfer->text.length > DOCUMENT_MAX_BYTES ? 0 : length;
}

/* Any byte is a sign of life: S3 sends only a space now and then while it completes an upload. */
static int on_tick(void *context, curl_off_t down_total UNUSED, curl_off_t down_bytes,
                   curl_off_t up_total UNUSED, curl_off_t up_bytes)
{
    struct transfer *transfer = context;
    if (down_bytes + up_bytes != transfer->moved_bytes)
        transfer->moved_ms = clock_monotonic_ms();
    transfer->moved_bytes = down_bytes + up_bytes;
    return clock_monotonic_ms() - transfer->moved_ms > (s3.is_hasty ? HASTY_MS : STALL_MS);
}

static void headers_free(struct curl_slist **headers)
{
    curl_slist_free_all(*headers);
}

static bool add_header(struct curl_slist **headers, const char *name, const char *value)
{
    OWNED_BUF line = {0};
    buf_printf(&line, "%s: %s", name, value);
    struct curl_slist *longer = line.failed ? NULL : curl_slist_append(*headers, buf_string(&line));
    *headers = longer ?: *headers;
    return longer != NULL;
}

/* The signature covers the body's hash, so the server refuses a body that was changed. */
static bool make_headers(const struct transfer *transfer, struct curl_slist **headers)
{
    const struct s3_request *request = transfer->request;
    char range[32];
    snprintf(range, sizeof(range), "bytes=%" PRIu64 "-", transfer->written_bytes);

    struct sha256_ctx context;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hash[2 * sizeof(digest) + 1];
    sha256_init(&context);
    if (request->body.length > 0)
        sha256_update(&context, request->body.length, request->body.data);
    sha256_digest(&context, sizeof(digest), digest);
    text_encode_hex(hash, span_of(digest, sizeof(digest)));

    return add_header(headers, "x-amz-content-sha256", hash) &&
           (transfer->written_bytes == 0 || add_header(headers, "range", range)) &&
           (!request->condition || add_header(headers, request->condition, request->etag)) &&
           (!request->body.data ||
            add_header(headers, "content-type", "application/octet-stream")) &&
           (!json_has(s3.config, "token") ||
            add_header(headers, "x-amz-security-token", setting("token")));
}

/* Redirects are not followed, so the credentials go to no other host. */
static bool set_options(struct transfer *transfer, struct curl_slist *headers)
{
    const struct s3_request *request = transfer->request;
    OWNED_BUF url = {0};
    OWNED_BUF signing = {0};
    buf_printf(&url, "%s/%s", setting("endpoint"), setting("bucket"));
    if (request->key)
        buf_printf(&url, "/%s%s", s3_prefix(), request->key);
    if (request->query)
        buf_printf(&url, "?%s", buf_string(request->query));
    buf_printf(&signing, "aws:amz:%s:s3", setting("region"));
    if (url.failed || s3.prefix.failed || signing.failed ||
        (request->query && request->query->failed))
        return false;

    struct span trust = json_get_span(s3.network, "trust");
    struct curl_blob authorities = {(void *)trust.data, trust.length, CURL_BLOB_NOCOPY};
    curl_easy_reset(s3.curl);
#define SET(option, value) (curl_easy_setopt(s3.curl, CURLOPT_##option, value) == CURLE_OK)
    return SET(URL, buf_string(&url)) && SET(CUSTOMREQUEST, request->method) &&
           SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) && SET(HTTPHEADER, headers) &&
           SET(AWS_SIGV4, buf_string(&signing)) && SET(USERNAME, setting("key_id")) &&
           SET(PASSWORD, setting("secret")) && SET(CAINFO_BLOB, &authorities) &&
           SET(CAINFO, NULL) && SET(CAPATH, NULL) && SET(PROXY, s3.proxy) && SET(NOPROXY, "") &&
           SET(NOSIGNAL, 1L) && SET(CONNECTTIMEOUT_MS, s3.is_hasty ? HASTY_MS : CONNECT_MS) &&
           SET(XFERINFOFUNCTION, on_tick) && SET(XFERINFODATA, transfer) && SET(NOPROGRESS, 0L) &&
           SET(WRITEFUNCTION, on_content) && SET(WRITEDATA, transfer) &&
           (!request->body.data || (SET(POSTFIELDSIZE_LARGE, (curl_off_t)request->body.length) &&
                                    SET(POSTFIELDS, request->body.data)));
#undef SET
}

static int check_answer(const struct s3_request *request, const struct s3_answer *answer,
                        struct err *err)
{
    /* A request can fail after its status has been sent. */
    if (answer->status / 100 != 2 ||
        strcmp(json_get_string(answer->document, "/") ?: "", "Error") == 0) {
        const struct s3_refusal refusal = {.bucket = setting("bucket"),
                                           .endpoint = setting("endpoint"),
                                           .region = setting("region"),
                                           .status = answer->status,
                                           .document = answer->document,
                                           .bucket_region = header_now("x-amz-bucket-region")};
        return s3_refusal_explain(&refusal, err);
    }
    return request->needs && !json_get_string(answer->document, request->needs) ? s3_garbled(err)
                                                                                : 0;
}

static int attempt(struct transfer *transfer, struct s3_answer *out, struct err *err)
{
    CLEANUP(headers_free) struct curl_slist *headers = NULL;
    s3_answer_free(out);
    buf_truncate(&transfer->text, 0);
    transfer->is_writing = false;
    if (!make_headers(transfer, &headers))
        return err_no_memory(err);
    if (!set_options(transfer, headers))
        return err_set(err, ERR_INTERNAL, "libcurl refused the request's options.");

    transfer->moved_ms = clock_monotonic_ms();
    CURLcode result = curl_easy_perform(s3.curl);
    if (transfer->has_failed)
        return -1;
    if (result == CURLE_ABORTED_BY_CALLBACK)
        result = CURLE_OPERATION_TIMEDOUT;
    if (result != CURLE_OK)
        return err_set(err, ERR_UNAVAILABLE, "The bucket \"%s\" at %s can't be reached: %s.",
                       setting("bucket"), setting("endpoint"), curl_easy_strerror(result));

    snprintf(out->etag, sizeof(out->etag), "%s", header_now("etag") ?: "");
    out->status = status_now();
    if (transfer->request->content && out->status == 200) {
        buf_truncate(transfer->request->content, 0);
        buf_append_span(transfer->request->content, buf_span(&transfer->text));
        return transfer->request->content->failed ? err_no_memory(err) : 0;
    }
    out->document = s3_xml_parse(buf_span(&transfer->text));
    return check_answer(transfer->request, out, err);
}

int s3_garbled(struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE,
                   "The server's answer is cut short, or is not S3's. If that lasts, the operator "
                   "can check \"archive\" in config.json.");
}

bool s3_may_retry(int attempts, const struct err *err)
{
    return err->code == ERR_UNAVAILABLE && attempts < ATTEMPTS &&
           daemon_waits(RETRY_MS << (attempts - 1));
}

/* Without an ETag, the rest of a download could be that of another object. */
static bool may_repeat(const struct transfer *transfer)
{
    return !transfer->request->condition && !transfer->has_failed &&
           (transfer->written_bytes == 0 || transfer->etag[0] != '\0');
}

int s3_send(const struct s3_request *request, struct s3_answer *out, struct err *err)
{
    struct transfer transfer = {.request = request, .err = err};
    int result;
    int fruitless = 0;
    do {
        uint64_t before = transfer.written_bytes;
        result = attempt(&transfer, out, err);
        fruitless = transfer.written_bytes > before ? 1 : fruitless + 1;
    } while (result < 0 && may_repeat(&transfer) && s3_may_retry(fruitless, err));
    buf_free(&transfer.text);
    return result;
}
