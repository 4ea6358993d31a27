/*
 * TLS 1.3 with an external pre-shared key, and a fresh X25519 exchange for each link: a key that
 * leaks later opens no recorded traffic. A front is only ever the client and a runner the server,
 * so neither can be made to talk to itself.
 */
#include "mcp-server/link/secure.h"

#include <netinet/tcp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <sys/socket.h>

#include "mcp-server/link/key.h"
#include "runtime/base/sealed.h"
#include "runtime/http/crypto.h"

#define CIPHER_NAME "TLS_AES_128_GCM_SHA256"
#define CIPHER_ID ((const uint8_t[]){0x13, 0x01})

static SSL_CTX *context;
static uint8_t shared_key[SHA256_DIGEST_LENGTH];

static SSL_SESSION *make_session(SSL *ssl)
{
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, CIPHER_ID);
    SSL_SESSION *session = SSL_SESSION_new();
    if (cipher && session && SSL_SESSION_set1_master_key(session, shared_key, sizeof(shared_key)) &&
        SSL_SESSION_set_cipher(session, cipher) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest UNUSED, const uint8_t **out_name,
                     size_t *out_length, SSL_SESSION **out_session)
{
    *out_name = (const uint8_t *)LINK_PROTOCOL;
    *out_length = strlen(LINK_PROTOCOL);
    *out_session = make_session(ssl);
    return *out_session != NULL;
}

static int find_key(SSL *ssl, const uint8_t *name, size_t length, SSL_SESSION **out_session)
{
    bool is_ours = span_equal(span_of(name, length), span_of_string(LINK_PROTOCOL));
    *out_session = is_ours ? make_session(ssl) : NULL;
    return *out_session != NULL;
}

static int derive_key(struct span file, struct err *err)
{
    struct span key;
    if (link_key_find(file, &key, err) < 0)
        return -1;
    /* HKDF-Extract, with the protocol's name as the salt. */
    if (!HMAC(EVP_sha256(), LINK_PROTOCOL, strlen(LINK_PROTOCOL), key.data, key.length, shared_key,
              NULL))
        return crypto_fail(err, "derive the links' key");
    return 0;
}

int link_load_key(int fd, struct err *err)
{
    OWNED_BUF file = {0};
    buf_reserve(&file, 4 * LINK_KEY_FILE_MAX_BYTES); /* so that it never moves */
    int result = sealed_read(fd, LINK_KEY_FILE_MAX_BYTES, &file) < 0
                     ? err_from_errno(err, "read the cluster's key")
                     : derive_key(buf_span(&file), err);
    if (file.data)
        explicit_bzero(file.data, file.length);
    if (result < 0)
        return -1;

    SSL_CTX_free(context);
    context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, CIPHER_NAME) ||
        !SSL_CTX_set1_groups_list(context, "X25519"))
        return crypto_fail(err, "set up TLS");
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    return 0;
}

/*
 * A quiet link whose peer has vanished ends within half a minute. There is no TCP_USER_TIMEOUT: it
 * would also end one whose client is only slow to read.
 */
static void watch_peer(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){15}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){5}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){3}, sizeof(int));
}

static int shake_hands(struct channel *channel, void (*take_side)(SSL *ssl), struct err *err)
{
    SSL *ssl = SSL_new(context);
    if (!ssl) {
        crypto_fail(err, "start TLS");
        err->code = ERR_UNAVAILABLE;
        return -1;
    }
    take_side(ssl);
    int result = channel_start_tls(channel, ssl, err);
    if (result < 0 && err->code == ERR_UNAVAILABLE)
        return -1;
    /* Only a handshake under the key counts as resumed. A server could show a certificate. */
    if (result < 0 || !SSL_session_reused(ssl))
        return err_set(err, ERR_DENIED,
                       "It has another key. \"cluster.key_file\" in config.json must hold the same "
                       "on each front and runner.");
    watch_peer(socket_fd(channel->socket));
    return 0;
}

int link_connect(struct channel *channel, struct err *err)
{
    return shake_hands(channel, SSL_set_connect_state, err);
}

int link_accept(struct channel *channel, struct err *err)
{
    return shake_hands(channel, SSL_set_accept_state, err);
}
