#include "runtime/gateway/inspect/trust.h"

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/sha.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/base/wire.h"
#include "runtime/gateway/protocol.h"
#include "runtime/http/crypto.h"

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"
#define PEM_LINE_BYTES 48

#define JKS_TRUSTED_CERTIFICATE 2

/* Moves `text` past the next `marker`, and gives what came before. */
static bool skip_past(struct span *text, const char *marker, struct span *out_before)
{
    const uint8_t *found =
        text->length > 0 ? memmem(text->data, text->length, marker, strlen(marker)) : NULL;
    if (!found)
        return false;
    *out_before = span_of(text->data, (size_t)(found - text->data));
    *text = span_slice(*text, out_before->length + strlen(marker), SIZE_MAX);
    return true;
}

/* One cut entry makes most readers refuse a whole list. This finds those without decoding keys. */
static bool is_whole(struct span der)
{
    const uint8_t *at = der.data;
    ASN1_SEQUENCE_ANY *parts = d2i_ASN1_SEQUENCE_ANY(NULL, &at, (long)der.length);
    bool whole = sk_ASN1_TYPE_num(parts) == 3 && at == der.data + der.length;
    sk_ASN1_TYPE_pop_free(parts, ASN1_TYPE_free);
    ERR_clear_error();
    return whole;
}

static bool next_certificate(struct span *pem, struct buf *out_der)
{
    struct span base64;
    while (skip_past(pem, PEM_BEGIN, &base64) && skip_past(pem, PEM_END, &base64)) {
        buf_truncate(out_der, 0);
        if (text_decode_base64(out_der, base64) == 0 && is_whole(buf_span(out_der)))
            return true;
    }
    return false;
}

static void append_pem(struct buf *out, struct span der)
{
    buf_append_string(out, PEM_BEGIN "\n");
    for (size_t at = 0; at < der.length; at += PEM_LINE_BYTES) {
        text_encode_base64(out, span_slice(der, at, PEM_LINE_BYTES));
        buf_append_byte(out, '\n');
    }
    buf_append_string(out, PEM_END "\n");
}

static void append_java_string(struct buf *out, const char *text)
{
    wire_put_u8(out, 0); /* the length has 16 bits, and ours are all short */
    wire_put_u8(out, (uint8_t)strlen(text));
    buf_append_string(out, text);
}

static void append_java_entry(struct buf *out, struct span der)
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = {0};
    char alias[2 * sizeof(digest) + 1];
    out->failed |= !SHA256(der.data, der.length, digest);
    text_encode_hex(alias, span_of(digest, sizeof(digest)));

    wire_put_u32(out, JKS_TRUSTED_CERTIFICATE);
    append_java_string(out, alias);
    wire_put_u64(out, 0); /* when it was added */
    append_java_string(out, "X.509");
    wire_put_bytes(out, der);
}

static void append_java_store(struct buf *out, const struct buf *entries, uint32_t count)
{
    buf_append(out, JKS_SEAL, sizeof(JKS_SEAL) - 1);
    wire_put_u32(out, JKS_MAGIC);
    wire_put_u32(out, JKS_VERSION);
    wire_put_u32(out, count);
    buf_append_span(out, buf_span(entries));

    uint8_t checksum[SHA_DIGEST_LENGTH] = {0};
    out->failed |= entries->failed || !SHA1(out->data, out->length, checksum);
    buf_append(out, checksum, sizeof(checksum));
    buf_consume(out, sizeof(JKS_SEAL) - 1);
}

static int update_file(const char *name, struct span content, struct err *err)
{
    OWNED_BUF present = {0};
    if (file_read_at(AT_FDCWD, name, content.length, &present, err) == 0 &&
        span_equal(buf_span(&present), content))
        return 0;
    return file_replace_at(AT_FDCWD, name, content, 0644, err);
}

int trust_write_files(struct span host, struct span authority, struct err *err)
{
    OWNED_BUF der = {0};
    OWNED_BUF bundle = {0};
    OWNED_BUF entries = {0};
    uint32_t count = 0;

    /* Written anew and not copied, since an operator's file may also hold a private key. */
    struct span sources[] = {host, authority};
    for (size_t i = 0; i < ARRAY_LENGTH(sources); i++)
        for (; next_certificate(&sources[i], &der); count++) {
            append_pem(&bundle, buf_span(&der));
            append_java_entry(&entries, buf_span(&der));
        }

    OWNED_BUF java = {0};
    append_java_store(&java, &entries, count);
    if (der.failed || bundle.failed || java.failed)
        return err_no_memory(err);
    if (update_file(GATEWAY_TRUST_CA, authority, err) < 0 ||
        update_file(GATEWAY_TRUST_BUNDLE, buf_span(&bundle), err) < 0)
        return -1;
    return update_file(GATEWAY_TRUST_JAVA, buf_span(&java), err);
}

void trust_fill_store(X509_STORE *store, struct span certificates)
{
    OWNED_BUF der = {0};
    while (next_certificate(&certificates, &der)) {
        const uint8_t *at = der.data;
        OWNED_X509 *certificate = d2i_X509(NULL, &at, (long)der.length);
        if (certificate)
            X509_STORE_add_cert(store, certificate);
    }
    ERR_clear_error();
}
