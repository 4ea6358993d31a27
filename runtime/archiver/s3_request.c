#include "runtime/archiver/s3_request.h"

#include <ctype.h>
#include <curl/curl.h>
#include <nettle/sha2.h>
#include <stdio.h>

#include "runtime/archiver/place.h"
#include "runtime/archiver/s3_xml.h"
#include "runtime/base/text.h"

#define CONNECT_SECONDS 10L
#define STALL_SECONDS 60L
#define HASTY_SECONDS 3L
#define STALL_BYTES_PER_SECOND 1L
#define ATTEMPTS 3
#define RETRY_MS 200
#define DOCUMENT_MAX_BYTES (8 * MIB)

static struct {
    json_t *config;
    json_t *network;
    CURL *curl; /* one, so that its connection is used again */
    struct buf prefix;
    bool is_hasty;
} s3;

struct transfer {
    const struct s3_request *request;
    struct buf text;
    bool has_written;
    bool has_failed; /* and `err` says why */
    struct err *err;
};

static const char *setting(const char *name)
{
    return json_get_string(s3.config, name) ?: "";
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

static size_t on_content(char *data, size_t size UNUSED, size_t length, void *context)
{
    struct transfer *transfer = context;
    if (transfer->request->write && status_now() == 200) {
        transfer->has_written = true;
        transfer->has_failed = transfer->request->write(span_of(data, length), transfer->err) < 0;
        return transfer->has_failed ? 0 : length;
    }
    buf_append(&transfer->text, data, length);
    return transfer->text.failed || transfer->text.length > DOCUMENT_MAX_BYTES ? 0 : length;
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
static bool make_headers(const struct s3_request *request, struct curl_slist **headers)
{
    struct sha256_ctx context;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hash[2 * sizeof(digest) + 1];
    sha256_init(&context);
    if (request->body.length > 0)
        sha256_update(&context, request->body.length, request->body.data);
    sha256_digest(&context, sizeof(digest), digest);
    text_encode_hex(hash, span_of(digest, sizeof(digest)));

    return add_header(headers, "x-amz-content-sha256", hash) &&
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
    OWNED_BUF no_proxy = {0};
    buf_printf(&url, "%s/%s", setting("endpoint"), setting("bucket"));
    if (request->key)
        buf_printf(&url, "/%s%s", s3_prefix(), request->key);
    if (request->query)
        buf_printf(&url, "?%s", buf_string(request->query));
    buf_printf(&signing, "aws:amz:%s:s3", setting("region"));
    const char *direct = json_get_string(s3.network, "no_proxy") ?: "";
    buf_printf(&no_proxy, "%s%s", direct, strcmp(direct, "*") ? ",localhost,127.0.0.1,::1" : "");
    if (url.failed || s3.prefix.failed || signing.failed || no_proxy.failed ||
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
           SET(CAINFO, NULL) && SET(CAPATH, NULL) &&
           SET(PROXY, json_get_string(s3.network, "proxy") ?: "") &&
           SET(NOPROXY, buf_string(&no_proxy)) && SET(NOSIGNAL, 1L) &&
           SET(CONNECTTIMEOUT, s3.is_hasty ? HASTY_SECONDS : CONNECT_SECONDS) &&
           SET(LOW_SPEED_TIME, s3.is_hasty ? HASTY_SECONDS : STALL_SECONDS) &&
           SET(LOW_SPEED_LIMIT, STALL_BYTES_PER_SECOND) && SET(WRITEFUNCTION, on_content) &&
           SET(WRITEDATA, transfer) &&
           (!request->body.data || (SET(POSTFIELDSIZE_LARGE, (curl_off_t)request->body.length) &&
                                    SET(POSTFIELDS, request->body.data)));
#undef SET
}

/* Only the error's code is passed on: S3's messages quote the request, with its credentials. */
static int explain_refusal(const struct s3_answer *answer, struct err *err)
{
    const char *code = json_get_string(answer->document, "Code") ?: "";
    int length = 0;
    while (length < 64 && isalpha((uint8_t)code[length]))
        length++;

    long status = answer->status;
    bool may_pass = status == 200 || status == 429 || (status >= 500 && status != 501) ||
                    strcmp(code, "RequestTimeout") == 0 ||
                    strcmp(code, "ConditionalRequestConflict") == 0;
    bool is_missing = status == 404 && strcmp(code, "NoSuchBucket") != 0;
    return err_set(err,
                   may_pass     ? ERR_UNAVAILABLE
                   : is_missing ? ERR_NOT_FOUND
                                : ERR_DENIED,
                   "The bucket \"%s\" at %s answered %ld%s%.*s.%s", setting("bucket"),
                   setting("endpoint"), status, length > 0 ? " " : "", length, code,
                   may_pass || is_missing
                       ? ""
                       : " The operator can check \"archive\", its region and its credentials.");
}

static int attempt(struct transfer *transfer, struct curl_slist *headers, struct s3_answer *out,
                   struct err *err)
{
    s3_answer_free(out);
    buf_truncate(&transfer->text, 0);
    if (!set_options(transfer, headers))
        return err_set(err, ERR_INTERNAL, "libcurl refused the request's options.");

    CURLcode result = curl_easy_perform(s3.curl);
    if (transfer->has_failed)
        return -1;
    if (result != CURLE_OK)
        return err_set(err, ERR_UNAVAILABLE, "The bucket \"%s\" at %s can't be reached: %s.",
                       setting("bucket"), setting("endpoint"), curl_easy_strerror(result));

    struct curl_header *etag;
    if (curl_easy_header(s3.curl, "etag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK)
        snprintf(out->etag, sizeof(out->etag), "%s", etag->value);
    out->status = status_now();
    if (transfer->request->content && out->status == 200) {
        buf_truncate(transfer->request->content, 0);
        buf_append_span(transfer->request->content, buf_span(&transfer->text));
        return transfer->request->content->failed ? err_no_memory(err) : 0;
    }
    out->document = s3_xml_parse(buf_span(&transfer->text));

    /* Completing an upload can fail after the status has been sent. */
    bool is_error = strcmp(json_get_string(out->document, "/") ?: "", "Error") == 0;
    return out->status / 100 != 2 || is_error ? explain_refusal(out, err) : 0;
}

bool s3_may_retry(int attempts, const struct err *err)
{
    return err->code == ERR_UNAVAILABLE && attempts < ATTEMPTS &&
           daemon_waits(RETRY_MS << (attempts - 1));
}

int s3_send(const struct s3_request *request, struct s3_answer *out, struct err *err)
{
    CLEANUP(headers_free) struct curl_slist *headers = NULL;
    if (!make_headers(request, &headers))
        return err_no_memory(err);

    struct transfer transfer = {.request = request, .err = err};
    int result = attempt(&transfer, headers, out, err);
    for (int done = 1; result < 0 && !request->condition && !transfer.has_written; done++) {
        if (!s3_may_retry(done, err))
            break;
        result = attempt(&transfer, headers, out, err);
    }
    buf_free(&transfer.text);
    return result;
}
