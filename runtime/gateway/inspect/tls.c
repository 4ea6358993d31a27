#include "runtime/gateway/inspect/tls.h"

#include <openssl/x509v3.h>

#include "runtime/gateway/inspect/authority.h"
#include "runtime/gateway/inspect/trust.h"
#include "runtime/http/crypto.h"

static const uint8_t protocols[] = "\x08http/1.1";
#define PROTOCOLS_LENGTH (sizeof(protocols) - 1)

static struct {
    SSL_CTX *server;
    SSL_CTX *client;
    struct buf trust; /* until the first connection that needs it, which keeps start-up quick */
} tls;

static int choose_protocol(SSL *ssl UNUSED, const uint8_t **out, uint8_t *out_length,
                           const uint8_t *offered, unsigned length, void *context UNUSED)
{
    int result = SSL_select_next_proto((uint8_t **)out, out_length, protocols, PROTOCOLS_LENGTH,
                                       offered, length);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *context_new(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* Without resumption, nothing is kept that one sandbox's connection shares with another's. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_security_level(context, 2);
    return context;
}

int tls_open(struct span trust, struct err *err)
{
    tls.server = context_new(TLS_server_method());
    tls.client = context_new(TLS_client_method());
    if (!tls.server || !tls.client ||
        SSL_CTX_set_alpn_protos(tls.client, protocols, PROTOCOLS_LENGTH) != 0)
        return crypto_fail(err, "set up TLS");
    SSL_CTX_set_alpn_select_cb(tls.server, choose_protocol, NULL);

    SSL_CTX_set_verify(tls.client, SSL_VERIFY_PEER, NULL);
    X509_VERIFY_PARAM *checks = SSL_CTX_get0_param(tls.client);
    /* As with curl, a company's intermediate certificate is enough if the host trusts it. */
    X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);

    buf_append_span(&tls.trust, trust);
    return tls.trust.failed ? err_no_memory(err) : 0;
}

int tls_accept(struct channel *channel, const struct host_name *name, struct err *err)
{
    SSL *ssl = SSL_new(tls.server);
    if (!ssl)
        return crypto_fail(err, "start TLS");
    if (authority_certify(ssl, name, err) < 0) {
        SSL_free(ssl);
        return -1;
    }
    SSL_set_accept_state(ssl);
    return channel_start_tls(channel, ssl, err);
}

int tls_connect(struct channel *channel, const struct host_name *name, struct err *err)
{
    trust_fill_store(SSL_CTX_get_cert_store(tls.client), buf_span(&tls.trust));
    buf_free(&tls.trust);

    SSL *ssl = SSL_new(tls.client);
    if (!ssl || !SSL_set_tlsext_host_name(ssl, name->text) || !SSL_set1_host(ssl, name->text)) {
        SSL_free(ssl);
        return crypto_fail(err, "start TLS");
    }
    SSL_set_connect_state(ssl);
    if (channel_start_tls(channel, ssl, err) == 0)
        return 0;

    long result = SSL_get_verify_result(ssl);
    if (result == X509_V_OK)
        return -1;
    return err_set(err, ERR_DENIED, "its certificate can't be verified (%s)",
                   X509_verify_cert_error_string(result));
}
