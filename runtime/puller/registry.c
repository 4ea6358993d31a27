#include "runtime/puller/registry.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/puller/auth.h"
#include "runtime/puller/protocol.h"

#define FIRST_PAUSE_MS 250
#define RETRY_AFTER_MAX_SECONDS 20
#define USUAL_RETRY_AFTER_SECONDS 30
/* Tries in a row that bring no new byte. Fewer for a host that never answered, or keeps silent. */
#define FRUITLESS_MAX 5
#define HOPELESS_MAX 2
#define TRIES_MAX 200

/* Only registry_resolve() changes it, before there are threads. */
static struct {
    const struct oci_reference *reference;
    bool is_plain;
    bool has_answered;
} registry;

struct download {
    enum document_kind kind; /* a layer is asked for as a config is */
    const char *name;        /* a tag or a digest */
    const struct blob *blob; /* NULL if its size is not known. Then it is not resumed. */
    struct buf *text;        /* where it goes, unless there is a `delivery` */
    struct delivery *delivery;
    int channel_fd;

    struct web_answer answer;
    bool is_realms;      /* that answer */
    uint64_t done_bytes; /* that have been hashed and passed on */
    uint64_t seen_bytes; /* of this answer */
    struct sha256_ctx hash;
};

static const char *host(void)
{
    return registry.reference->registry.text;
}

/* A server may ignore Range, and start before the place that we are at. */
static int take(void *context, const struct web_answer *answer, struct span bytes, struct err *err)
{
    struct download *download = context;
    if (answer->range_start > download->done_bytes)
        return err_set(err, ERR_INVALID_ARGUMENT, "%s sent another range than it was asked for.",
                       origin_format(&answer->origin).text);
    uint64_t at = answer->range_start + download->seen_bytes;
    download->seen_bytes += bytes.length;
    bytes = span_slice(bytes, download->done_bytes - at, SIZE_MAX);

    download->done_bytes += bytes.length;
    if (!download->blob && download->done_bytes > DOCUMENT_MAX_BYTES)
        return err_set(err, ERR_LIMIT, "The manifest is larger than 4 MB, so this is no image.");
    if (download->blob && download->done_bytes > download->blob->size_bytes)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Wrong size: %s sends more for %s than the %" PRIu64
                       " bytes that the image says. Have the image published anew.",
                       host(), download->name, download->blob->size_bytes);
    sha256_update(&download->hash, bytes.length, bytes.data);
    if (download->delivery)
        return delivery_write(download->delivery, bytes, err);
    buf_append_span(download->text, bytes);
    return download->text->failed ? err_no_memory(err) : 0;
}

static int ask(struct download *download, unsigned *out_generation, struct err *err)
{
    bool is_manifest = download->kind == DOCUMENT_MANIFEST;
    OWNED_BUF url = {0};
    OWNED_BUF authorization = {0};
    buf_printf(&url, "%s://%s/v2/%s/%s/%s", registry.is_plain ? "http" : "https",
               strcmp(host(), OCI_DOCKER_HUB) == 0 ? OCI_DOCKER_HUB_HOST : host(),
               registry.reference->repository, is_manifest ? "manifests" : "blobs", download->name);
    *out_generation = auth_current(&authorization);
    if (url.failed || authorization.failed)
        return err_no_memory(err);

    if (!download->blob) {
        buf_truncate(download->text, 0);
        download->done_bytes = 0;
        sha256_init(&download->hash);
    }
    download->seen_bytes = 0;
    download->is_realms = false;
    const struct web_request request = {
        .url = buf_string(&url),
        .authorization = authorization.length > 0 ? buf_string(&authorization) : NULL,
        .accept = is_manifest ? DOCUMENT_TYPES : NULL,
        .range_start = download->done_bytes,
        .channel_fd = download->channel_fd,
        .write = take,
        .context = download,
    };
    return web_send(&request, &download->answer, err);
}

/* As Docker does, it tries TLS first. The first answer settles the matter. */
static int ask_either_way(struct download *download, unsigned *out_generation, struct err *err)
{
    int result = ask(download, out_generation, err);
    if (registry.has_answered)
        return result;
    if (result < 0 && download->answer.may_lack_tls) {
        registry.is_plain = true;
        result = ask(download, out_generation, err);
    }
    registry.has_answered = download->answer.status != 0 || download->answer.is_elsewhere;
    registry.is_plain &= registry.has_answered;
    return result;
}

static int explain_refusal(const struct download *download, struct err *err)
{
    const struct web_answer *answer = &download->answer;
    long status = answer->status;
    OWNED_BUF advice = {0};
    enum err_code code = ERR_DENIED;
    if (status == 429) {
        code = ERR_UNAVAILABLE;
        buf_append_string(&advice, "Its rate limit is reached. Wait");
        if (answer->retry_after_seconds > 0)
            buf_printf(&advice, " %" PRId64 " s", answer->retry_after_seconds);
        buf_append_string(&advice, ", or use an account with a higher one. ");
        auth_explain(&advice);
    } else if (status == 408 || (status >= 500 && status != 501)) {
        code = ERR_UNAVAILABLE;
        buf_append_string(&advice, "It is in trouble. Try again later.");
    } else if (answer->is_elsewhere) {
        buf_printf(&advice, "%s redirected there, and its credentials go to no other host.",
                   host());
    } else if (status == 401 || status == 403 || download->is_realms) {
        buf_append_string(&advice, "The image is private, or its name is wrong. ");
        auth_explain(&advice);
    } else if (status == 404) {
        code = ERR_NOT_FOUND;
        const char *kind = download->blob                ? "blob"
                           : strchr(download->name, ':') ? "manifest"
                                                         : "tag";
        buf_printf(&advice, "It has no %s %s in %s. %s", kind, download->name,
                   registry.reference->repository,
                   download->blob ? "Have the image published anew."
                                  : "Check the name, and the tag or digest.");
    } else {
        code = ERR_UNSUPPORTED;
        buf_append_string(&advice, "Check that it is a registry.");
    }
    return err_set(err, code, "%s answered %ld%s%s. %s", origin_format(&answer->origin).text,
                   status, answer->error_code.text[0] ? " " : "", answer->error_code.text,
                   buf_string(&advice));
}

static int explain_cut(const struct download *download, const char *cause, struct err *err)
{
    char of[32] = "";
    if (download->blob)
        snprintf(of, sizeof(of), " of %" PRIu64, download->blob->size_bytes);
    return err_set(err, ERR_UNAVAILABLE,
                   "The download of %s was cut after %" PRIu64 "%s bytes. %s Try again.",
                   download->name, download->done_bytes, of, cause);
}

static int try_once(struct download *download, struct err *err)
{
    struct web_answer *answer = &download->answer;
    unsigned generation;
    int result = ask_either_way(download, &generation, err);
    /* Only the registry itself may say where its credentials go (CVE-2020-15157). */
    if (result == 0 && answer->status == 401 && !answer->is_elsewhere) {
        download->is_realms = true;
        int is_renewed = auth_renew(generation, answer, download->channel_fd, err);
        if (is_renewed < 0)
            return -1;
        if (is_renewed)
            result = ask(download, &generation, err);
    }

    bool has_content = answer->status == 200 || answer->status == 206;
    bool is_whole =
        download->blob ? download->done_bytes == download->blob->size_bytes : result == 0;
    if (result < 0 && err->code != ERR_UNAVAILABLE)
        return -1;
    if (has_content && is_whole && !download->is_realms)
        return 0;
    if (result < 0)
        return has_content || download->done_bytes > 0 ? explain_cut(download, err->message, err)
                                                       : -1;
    if ((has_content && !download->is_realms) || answer->status == 416)
        return explain_cut(download, "The registry has no more of it.", err);
    return explain_refusal(download, err);
}

static int run(struct download *download, struct err *err)
{
    const struct web_answer *answer = &download->answer;
    sha256_init(&download->hash);
    for (int tries = 1, fruitless = 0;; tries++) {
        uint64_t before_bytes = download->done_bytes;
        if (try_once(download, err) == 0)
            return 0;
        if (err->code != ERR_UNAVAILABLE)
            return -1;

        fruitless = download->blob && download->done_bytes > before_bytes ? 0 : fruitless + 1;
        bool is_hopeless = !registry.has_answered || answer->has_stalled || answer->status == 416;
        int64_t asked_seconds = answer->status >= 400 ? answer->retry_after_seconds : -1;
        if (tries == TRIES_MAX || fruitless >= (is_hopeless ? HOPELESS_MAX : FRUITLESS_MAX) ||
            asked_seconds > RETRY_AFTER_MAX_SECONDS) {
            err->retry_after_seconds = asked_seconds > 0 ? (unsigned)MIN(asked_seconds, INT32_MAX)
                                                         : USUAL_RETRY_AFTER_SECONDS;
            return -1;
        }
        int pause_ms = asked_seconds >= 0 ? (int)asked_seconds * 1000
                       : fruitless > 0    ? FIRST_PAUSE_MS << (fruitless - 1)
                                          : 0;
        if (channel_pause(download->channel_fd, pause_ms, err) < 0)
            return -1;
    }
}

static int run_checked(struct download *download, struct err *err)
{
    download->name = download->blob->digest.text;
    if (run(download, err) < 0)
        return -1;
    const struct blob found = {blob_digest(&download->hash), download->done_bytes};
    return blob_check(download->blob, &found, host(), err);
}

static int read_document(enum document_kind kind, const struct blob *blob, struct buf *out,
                         struct err *err)
{
    struct download download = {
        .kind = kind, .blob = blob, .text = out, .channel_fd = PULLER_FD_CONNECTION};
    return run_checked(&download, err);
}

/* Its digest leaves its signatures out. It is refused later, by a better name. */
static bool is_schema_1(struct span text)
{
    OWNED_JSON *document = NULL;
    struct err ignored;
    json_parse(text, &document, &ignored);
    return json_get_integer(document, "schemaVersion") == 1 && !json_has(document, "manifests");
}

int registry_resolve(const struct oci_reference *reference, struct oci_manifest *out_manifest,
                     struct err *err)
{
    OWNED_BUF text = {0};
    bool has_tag = reference->tag[0] != '\0';
    struct download download = {.kind = DOCUMENT_MANIFEST,
                                .name = has_tag ? reference->tag : reference->digest.text,
                                .text = &text,
                                .channel_fd = PULLER_FD_CONNECTION};
    registry.reference = reference;
    if (run(&download, err) < 0)
        return -1;

    const struct blob found = {blob_digest(&download.hash), text.length};
    const struct blob wanted = {has_tag ? download.answer.digest : reference->digest, text.length};
    if (wanted.digest.text[0] && !is_schema_1(buf_span(&text)) &&
        blob_check(&wanted, &found, host(), err) < 0)
        return -1;
    return documents_resolve(buf_span(&text), read_document, out_manifest, err);
}

int registry_fetch(const struct blob *blob, struct delivery *delivery, struct err *err)
{
    struct download download = {.kind = DOCUMENT_CONFIG,
                                .blob = blob,
                                .delivery = delivery,
                                .channel_fd = delivery->channel_fd};
    return run_checked(&download, err);
}
