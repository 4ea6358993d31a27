/* paddock-fetcher: see protocol.h. */
#include <curl/curl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/config/site_oidc.h"
#include "runtime/fetcher/protocol.h"
#include "runtime/network/proxy_settings.h"
#include "runtime/oidc/jwks.h"
#include "runtime/seccomp/filter.h"
#include "runtime/seccomp/landlock.h"

#define NETWORK_MAX_BYTES (32 * MIB)

static json_t *network;

static const char *proxy_for(const struct site_origin *origin)
{
    bool is_direct = proxy_is_bypassed(json_get_string(network, "no_proxy") ?: "",
                                       origin->authority.host, origin->authority.port);
    return is_direct ? "" : json_get_string(network, "proxy") ?: "";
}

static size_t take_content(char *data, size_t size UNUSED, size_t length, void *context)
{
    struct buf *body = context;
    buf_append(body, data, length);
    return body->failed || body->length > JWKS_MAX_BYTES ? 0 : length;
}

static void handle_free(CURL **curl)
{
    curl_easy_cleanup(*curl);
}

/* It follows no redirect, which could lead to plain HTTP. A 404 is ERR_NOT_FOUND. */
static int get(const char *url, struct buf *out_body, struct err *err)
{
    struct site_origin origin;
    if (site_oidc_url_parse(url, &origin, err) < 0)
        return -1;

    struct span pem = json_get_span(network, "trust");
    struct curl_blob trust = {(void *)pem.data, pem.length, CURL_BLOB_NOCOPY};
    CLEANUP(handle_free) CURL *curl = curl_easy_init();
#define SET(option, value) (curl_easy_setopt(curl, CURLOPT_##option, value) == CURLE_OK)
    if (!(curl && SET(URL, url) && SET(USERAGENT, "paddock/" PADDOCK_VERSION) &&
          SET(CAINFO_BLOB, &trust) && SET(CAINFO, NULL) && SET(CAPATH, NULL) &&
          SET(PROXY, proxy_for(&origin)) && SET(NOPROXY, "") && SET(NOSIGNAL, 1L) &&
          SET(TIMEOUT, (long)FETCHER_REQUEST_SECONDS) && SET(WRITEFUNCTION, take_content) &&
          SET(WRITEDATA, out_body)))
        return err_set(err, ERR_INTERNAL, "libcurl refused the request's options.");
#undef SET

    long status = 0;
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (result == CURLE_PEER_FAILED_VERIFICATION)
        return err_set(err, ERR_DENIED,
                       "The certificate of %s is not trusted. For a private authority, set "
                       "\"ca_file\" in config.json.",
                       origin.authority.host);
    if (result != CURLE_OK)
        return err_set(err, ERR_UNAVAILABLE, "%.300s: %s.", url,
                       result == CURLE_WRITE_ERROR ? "It is too large"
                                                   : curl_easy_strerror(result));
    if (status != 200)
        return err_set(err, status == 404 ? ERR_NOT_FOUND : ERR_UNAVAILABLE, "%.300s answers %ld.",
                       url, status);
    return 0;
}

/* Where OpenID Connect Discovery puts it, or else where RFC 8414 does. */
static int get_metadata(const char *issuer, const struct site_origin *origin, struct buf *out_body,
                        struct err *err)
{
    const char *path = strchrnul(strstr(issuer, "://") + strlen("://"), '/');
    int path_length = (int)strlen(path) - (*path && path[strlen(path) - 1] == '/');
    OWNED_BUF url = {0};
    site_origin_put(&url, origin);
    size_t origin_length = url.length;
    buf_printf(&url, "%.*s/.well-known/openid-configuration", path_length, path);
    if (get(buf_string(&url), out_body, err) == 0)
        return 0;

    struct err ignored;
    buf_truncate(out_body, 0);
    buf_truncate(&url, origin_length);
    buf_printf(&url, "/.well-known/oauth-authorization-server%.*s", path_length, path);
    return err->code == ERR_NOT_FOUND ? get(buf_string(&url), out_body, &ignored) : -1;
}

static int discover(const char *issuer, struct buf *out_url, struct err *err)
{
    struct site_origin own;
    OWNED_BUF body = {0};
    OWNED_JSON *metadata = NULL;
    if (site_oidc_url_parse(issuer, &own, err) < 0 || get_metadata(issuer, &own, &body, err) < 0)
        return -1;
    if (json_parse(buf_span(&body), &metadata, err) < 0)
        return err_set(err, ERR_UNAVAILABLE, "The issuer's metadata is not JSON.");

    const char *named = json_get_string(metadata, "issuer") ?: "";
    if (strcmp(named, issuer) != 0)
        return err_set(err, ERR_DENIED,
                       "The issuer calls itself \"%.300s\". \"issuer\" in config.json must be "
                       "exactly that.",
                       named);

    struct site_origin theirs;
    buf_append_string(out_url, json_get_string(metadata, "jwks_uri") ?: "");
    if (site_oidc_url_parse(buf_string(out_url), &theirs, err) < 0)
        return err_wrap(err, "The issuer's \"jwks_uri\"");
    if (site_oidc_is_loopback(&theirs) && !site_oidc_is_loopback(&own))
        return err_set(err, ERR_DENIED, "The issuer's \"jwks_uri\" leads to this host.");
    return 0;
}

/* Nothing from outside has been heard before. */
static int confine(struct err *err)
{
    OWNED_BUF text = {0};
    if (prctl(PR_SET_DUMPABLE, 0) < 0 ||
        sealed_read(FETCHER_FD_NETWORK, NETWORK_MAX_BYTES, &text) < 0)
        return err_from_errno(err, "start " FETCHER_PROGRAM);
    if (json_parse(buf_span(&text), &network, err) < 0 ||
        curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return err_set(err, ERR_INTERNAL, FETCHER_PROGRAM " could not start.");
    if (landlock_confine(&(struct landlock_rules){.may_resolve = true, .may_use_tcp = true}, err) <
        0)
        return -1;
    return seccomp_filter_load(SECCOMP_FILTER_PULLER, err);
}

static int fetch(json_t **out_set, struct err *err)
{
    static uint8_t packet[FETCHER_PACKET_MAX];
    OWNED_JSON *request = NULL;
    ssize_t length = fd_receive(FETCHER_FD_CONNECTION, packet, sizeof(packet), NULL, 0);
    if (length <= 0 || json_parse(span_of(packet, (size_t)length), &request, err) < 0)
        return err_set(err, ERR_INTERNAL, FETCHER_PROGRAM " got no request.");
    if (confine(err) < 0)
        return -1;

    OWNED_BUF url = {0};
    OWNED_BUF body = {0};
    buf_append_span(&url, json_get_span(request, "jwks_url"));
    if ((url.length == 0 && discover(json_get_string(request, "issuer") ?: "", &url, err) < 0) ||
        get(buf_string(&url), &body, err) < 0)
        return -1;
    if (jwks_parse(buf_span(&body), out_set, err) < 0)
        return err_wrap(err, "%.300s", buf_string(&url));
    return 0;
}

int main(void)
{
    struct err err;
    json_t *answer = NULL;
    prctl(PR_SET_NAME, FETCHER_PROGRAM);
    signal(SIGPIPE, SIG_IGN);
    if (fetch(&answer, &err) < 0)
        answer = json_pack("{s:o}", "error", json_from_bytes(span_of_string(err.message)));

    OWNED_BUF text = {0};
    json_append(&text, answer);
    fd_send(FETCHER_FD_CONNECTION, buf_span(&text), NULL, 0);
    /* The resolver's thread may still be inside libraries that exit() would take apart. */
    _exit(EXIT_SUCCESS);
}
