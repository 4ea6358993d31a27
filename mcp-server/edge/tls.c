#include "mcp-server/edge/tls.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/http/crypto.h"

#define PEM_MAX_BYTES MIB

static SSL_CTX *server;

/* The BIO wipes what it frees. */
static int read_pem(int fd, const char *what, BIO **out_text, struct err *err)
{
    OWNED_BUF pem = {0};
    /* So that it never moves, and leaves no copy behind. */
    buf_reserve(&pem, 2 * PEM_MAX_BYTES);
    if (sealed_read(fd, PEM_MAX_BYTES, &pem) < 0)
        return err_from_errno(err, "read the TLS %s", what);

    OWNED_BIO *text = BIO_new(BIO_s_secmem());
    bool is_copied = text && BIO_write(text, pem.data, (int)pem.length) == (int)pem.length;
    explicit_bzero(pem.data, pem.length);
    if (!is_copied)
        return err_no_memory(err);
    *out_text = TAKE(text);
    return 0;
}

/* OpenSSL would ask at the terminal. */
static int give_no_password(char *out UNUSED, int size UNUSED, int flag UNUSED, void *out_was_asked)
{
    if (out_was_asked)
        *(bool *)out_was_asked = true;
    return -1;
}

static int use_chain(BIO *text, struct err *err)
{
    OWNED_X509 *leaf = PEM_read_bio_X509(text, NULL, give_no_password, NULL);
    if (!leaf)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The TLS certificate's file holds no certificate in PEM. It should have "
                       "the server's own, and then those of its chain.");
    if (!SSL_CTX_use_certificate(server, leaf))
        return crypto_fail(err, "The TLS certificate can't be used");

    for (;;) {
        OWNED_X509 *link = PEM_read_bio_X509(text, NULL, give_no_password, NULL);
        if (!link && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE)
            break;
        if (!link || !SSL_CTX_add1_chain_cert(server, link))
            return crypto_fail(err, "The TLS certificate's chain can't be used");
    }
    ERR_clear_error();
    return 0;
}

static int use_key(BIO *text, struct err *err)
{
    bool is_encrypted = false;
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, give_no_password, &is_encrypted);
    if (!key && is_encrypted)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The TLS key has a passphrase. Remove it: openssl pkey -in KEY -out NEW");
    if (!key)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The TLS key's file holds no private key in PEM.");

    bool fits = X509_check_private_key(SSL_CTX_get0_certificate(server), key) &&
                SSL_CTX_use_PrivateKey(server, key);
    EVP_PKEY_free(key);
    if (!fits)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The TLS key does not belong to the first certificate of the chain.");
    return 0;
}

static int choose_protocol(SSL *ssl UNUSED, const uint8_t **out, uint8_t *out_length,
                           const uint8_t *offered, unsigned length, void *context UNUSED)
{
    static const uint8_t ours[] = "\x08http/1.1\x08http/1.0";
    int result =
        SSL_select_next_proto((uint8_t **)out, out_length, ours, sizeof(ours) - 1, offered, length);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

int tls_load(int certificate_fd, int key_fd, struct err *err)
{
    OWNED_FD owned_certificate_fd = certificate_fd;
    OWNED_FD owned_key_fd = key_fd;
    server = SSL_CTX_new(TLS_server_method());
    if (!server || !SSL_CTX_set_min_proto_version(server, TLS1_2_VERSION) ||
        !SSL_CTX_set_cipher_list(server, "ECDHE+AESGCM:ECDHE+CHACHA20"))
        return crypto_fail(err, "set up TLS");
    SSL_CTX_set_security_level(server, 2);
    /* A ticket's key would last as long as the process, and undo forward secrecy for that long. */
    SSL_CTX_set_options(server, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(server, 0);
    SSL_CTX_set_session_cache_mode(server, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(server, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_alpn_select_cb(server, choose_protocol, NULL);

    OWNED_BIO *chain = NULL;
    OWNED_BIO *key = NULL;
    if (read_pem(certificate_fd, "certificate", &chain, err) < 0 ||
        read_pem(key_fd, "key", &key, err) < 0 || use_chain(chain, err) < 0)
        return -1;
    return use_key(key, err);
}

bool tls_covers(const struct site_authority *authority)
{
    X509 *leaf = server ? SSL_CTX_get0_certificate(server) : NULL;
    if (!leaf)
        return false;
    if (authority->is_address)
        return X509_check_ip_asc(leaf, authority->host, 0) == 1;
    return X509_check_host(leaf, authority->host, 0, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) ==
           1;
}

int tls_serve(struct channel *channel, struct err *err)
{
    uint8_t first;
    if (channel_rest(channel) < 0 ||
        recv(socket_fd(channel->socket), &first, 1, MSG_PEEK | MSG_DONTWAIT) != 1)
        return err_set(err, ERR_UNAVAILABLE, "The client said nothing.");
    if (first != SSL3_RT_HANDSHAKE)
        return err_set(err, ERR_UNSUPPORTED, "This port speaks TLS. Use https:// or wss://.");

    SSL *ssl = SSL_new(server);
    if (!ssl)
        return crypto_fail(err, "start TLS");
    SSL_set_accept_state(ssl);
    return channel_start_tls(channel, ssl, err);
}
