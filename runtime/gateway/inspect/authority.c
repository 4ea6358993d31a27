#include "runtime/gateway/inspect/authority.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/id.h"
#include "runtime/http/crypto.h"

/* The key and then the certificate. In one file, they can't be of different generations. */
#define FILE_NAME "authority.pem"
#define FILE_BYTES_MAX (64 * KIB)

#define AUTHORITY_DAYS 7300
#define LEAF_DAYS 30
#define LEAF_REUSE_MS ((int64_t)12 * 3600 * 1000)
#define LEAVES_MAX 256

struct leaf {
    struct host_name name;
    X509 *certificate;
    int64_t issued_ms;
};

static struct {
    EVP_PKEY *key;
    X509 *certificate;
    EVP_PKEY *leaf_key; /* for all names, and never stored */
    struct leaf leaves[LEAVES_MAX];
    size_t oldest;
} authority;

static EVP_PKEY *key_new(void)
{
    return EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
}

static bool name_add(X509 *certificate, const char *field, const char *text)
{
    return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_ASC,
                                      (const uint8_t *)text, -1, -1, 0);
}

static bool extend(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

/* What both kinds have. Strict verifiers insist on the key identifiers. */
static bool fill(X509 *certificate, X509 *issuer, EVP_PKEY *key, const char *common_name, int days)
{
    uint64_t serial;
    id_random_bytes(&serial, sizeof(serial));
    return X509_set_version(certificate, X509_VERSION_3) &&
           ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
           X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, NULL) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
           name_add(certificate, "O", "Paddock") &&
           (strlen(common_name) > ub_common_name || name_add(certificate, "CN", common_name)) &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
           X509_set_pubkey(certificate, key) &&
           extend(certificate, issuer, NID_subject_key_identifier, "hash") &&
           extend(certificate, issuer, NID_authority_key_identifier, "keyid:always");
}

static struct span bio_span(BIO *bio)
{
    char *data = NULL;
    long length = BIO_get_mem_data(bio, &data);
    return span_of(data, (size_t)length);
}

static int create(struct err *err)
{
    /* A Paddock inside a sandbox trusts two of these, and verifiers tell them apart by name. */
    uint32_t tag;
    char name[ub_common_name];
    id_random_bytes(&tag, sizeof(tag));
    snprintf(name, sizeof(name), "Paddock gateway %08x", tag);

    EVP_PKEY *key = authority.key = key_new();
    X509 *own = authority.certificate = X509_new();
    OWNED_BIO *pem = BIO_new(BIO_s_secmem());
    if (!key || !own || !pem || !fill(own, own, key, name, AUTHORITY_DAYS) ||
        !extend(own, own, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") ||
        !extend(own, own, NID_key_usage, "critical,keyCertSign,cRLSign") ||
        !X509_sign(own, key, EVP_sha256()) ||
        !PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL) ||
        !PEM_write_bio_X509(pem, own))
        return crypto_fail(err, "make the certificate authority");
    return file_replace_at(AT_FDCWD, FILE_NAME, bio_span(pem), 0600, err);
}

static int load(struct err *err)
{
    OWNED_BUF text = {0};
    if (file_read_at(AT_FDCWD, FILE_NAME, FILE_BYTES_MAX, &text, err) < 0)
        return -1;
    OWNED_BIO *pem = BIO_new_mem_buf(buf_string(&text), (int)text.length);
    if (!pem || !PEM_read_bio_PrivateKey(pem, &authority.key, NULL, NULL) ||
        !PEM_read_bio_X509(pem, &authority.certificate, NULL, NULL) ||
        !X509_check_private_key(authority.certificate, authority.key))
        return crypto_fail(err, "the gateway's " FILE_NAME " is damaged (remove it for a new one)");
    return 0;
}

int authority_open(struct buf *out_certificate, struct err *err)
{
    bool is_missing = access(FILE_NAME, F_OK) < 0 && errno == ENOENT;
    if ((is_missing ? create(err) : load(err)) < 0)
        return -1;

    authority.leaf_key = key_new();
    OWNED_BIO *pem = BIO_new(BIO_s_mem());
    if (!authority.leaf_key || !pem || !PEM_write_bio_X509(pem, authority.certificate))
        return crypto_fail(err, "open the certificate authority");
    buf_append_span(out_certificate, bio_span(pem));
    return out_certificate->failed ? err_no_memory(err) : 0;
}

static X509 *issue(const struct host_name *name)
{
    char alternative[sizeof("DNS:") + HOST_NAME_BYTES];
    snprintf(alternative, sizeof(alternative), "DNS:%s", name->text);

    X509 *issuer = authority.certificate;
    OWNED_X509 *leaf = X509_new();
    if (!leaf || !fill(leaf, issuer, authority.leaf_key, name->text, LEAF_DAYS) ||
        !extend(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") ||
        !extend(leaf, issuer, NID_key_usage, "critical,digitalSignature") ||
        !extend(leaf, issuer, NID_ext_key_usage, "serverAuth") ||
        !extend(leaf, issuer, NID_subject_alt_name, alternative) ||
        !X509_sign(leaf, authority.key, EVP_sha256()))
        return NULL;
    return TAKE(leaf);
}

static X509 *find_or_issue(const struct host_name *name)
{
    /* The wall clock is the one that verifiers go by, and it may be set either way. */
    int64_t now_ms = clock_wall_ms();
    for (size_t i = 0; i < LEAVES_MAX; i++) {
        const struct leaf *leaf = &authority.leaves[i];
        if (leaf->certificate && llabs(now_ms - leaf->issued_ms) < LEAF_REUSE_MS &&
            strcmp(leaf->name.text, name->text) == 0)
            return leaf->certificate;
    }

    struct leaf *leaf = &authority.leaves[authority.oldest++ % LEAVES_MAX];
    X509_free(leaf->certificate);
    *leaf = (struct leaf){*name, issue(name), now_ms};
    return leaf->certificate;
}

int authority_certify(SSL *ssl, const struct host_name *name, struct err *err)
{
    X509 *leaf = find_or_issue(name);
    if (!leaf || !SSL_use_cert_and_key(ssl, leaf, authority.leaf_key, NULL, 1))
        return crypto_fail(err, "issue a certificate");
    return 0;
}
