#include "integrations/remote/reach.h"

#include <errno.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include "integrations/remote/protocol.h"
#include "runtime/dialer/dial.h"
#include "runtime/dialer/proxy.h"
#include "runtime/http/crypto.h"

/* The resolver shares its threads out by sandbox, and we are none. */
static const struct sandbox_id nobody;

static const char *either_variable(const char *lower, const char *upper)
{
    const char *value = getenv(lower);
    return value && *value ? value : getenv(upper);
}

static bool needs_proxy(const struct site_authority *server)
{
    struct address address;
    struct host_name name;
    struct err ignored;
    if (address_parse(server->host, &address) == 0)
        return proxy_serves_address(&address, server->port);
    return host_name_parse(span_of_string(server->host), &name, &ignored) == 0 &&
           proxy_serves_name(&name, server->port);
}

/* By the addresses and not the name, since those are where the token goes. */
static int check_cleartext(const struct address_list *addresses, struct err *err)
{
    if (strcmp(getenv(REMOTE_CLEARTEXT_VARIABLE) ?: "", "1") == 0)
        return 0;
    for (size_t i = 0; i < addresses->count; i++)
        if (!address_is_loopback(&addresses->items[i]))
            return err_set(err, ERR_DENIED,
                           "The token would cross the network unencrypted. Use wss://, or set "
                           "%s=1 if the network is private.",
                           REMOTE_CLEARTEXT_VARIABLE);
    return 0;
}

int reach_dial(const struct url *url, int64_t deadline_ms, struct socket **out_socket,
               struct err *err)
{
    const struct site_authority *server = &url->origin.authority;
    if (resolve_open(err) < 0)
        return -1;
    if (url->origin.is_https && proxy_open(either_variable("https_proxy", "HTTPS_PROXY"),
                                           either_variable("no_proxy", "NO_PROXY"), err) < 0)
        return -1;
    if (needs_proxy(server))
        return proxy_connect(&nobody, server->host, server->port, deadline_ms, out_socket, err);

    struct address_list addresses = {.count = 1};
    struct address reached;
    if (address_parse(server->host, &addresses.items[0]) < 0 &&
        resolve(&nobody, server->host, deadline_ms, &addresses, err) < 0)
        return -1;
    if (!url->origin.is_https && check_cleartext(&addresses, err) < 0)
        return -1;
    return dial(&addresses, server->port, deadline_ms, out_socket, &reached, err);
}

static bool expect(SSL *ssl, const struct site_authority *server)
{
    SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!SSL_set_min_proto_version(ssl, TLS1_2_VERSION))
        return false;
    if (server->is_address)
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), server->host);
    return SSL_set1_host(ssl, server->host) && SSL_set_tlsext_host_name(ssl, server->host);
}

static int explain(const struct url *url, const SSL *ssl, struct err *err)
{
    long verdict = SSL_get_verify_result(ssl);
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH)
        return err_set(err, ERR_DENIED, "Its certificate is not for %s. Use a name that it has.",
                       url->origin.authority.host);
    const char *trusted = getenv("SSL_CERT_FILE");
    if (verdict != X509_V_OK && trusted && access(trusted, R_OK) < 0)
        return err_set(
            err, ERR_DENIED,
            "Its certificate is not trusted, and SSL_CERT_FILE names %s, which can't be read: %s.",
            trusted, strerror(errno));
    if (verdict != X509_V_OK)
        return err_set(err, ERR_DENIED,
                       "Its certificate is not trusted: %s. For a private CA, name its file in "
                       "SSL_CERT_FILE.",
                       X509_verify_cert_error_string(verdict));
    if (err->code == ERR_UNAVAILABLE)
        return -1;
    return err_set(err, ERR_UNSUPPORTED, "%s. If the server has no TLS, use ws://.", err->message);
}

int reach_secure(const struct url *url, struct channel *channel, struct err *err)
{
    if (!url->origin.is_https)
        return 0;

    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = context && SSL_CTX_set_default_verify_paths(context) ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    if (!ssl || !expect(ssl, &url->origin.authority)) {
        SSL_free(ssl);
        return crypto_fail(err, "start TLS");
    }
    SSL_set_connect_state(ssl);
    return channel_start_tls(channel, ssl, err) < 0 ? explain(url, ssl, err) : 0;
}
