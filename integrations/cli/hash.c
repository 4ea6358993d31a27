#include "integrations/cli/hash.h"

#include <dlfcn.h>
#include <openssl/opensslv.h>
#include <openssl/sha.h>

#include "runtime/base/text.h"

#define QUOTE(text) #text
#define CRYPTO_LIBRARY(version) "libcrypto.so." QUOTE(version)

/* The library is loaded only now, since linking it would slow every start of `paddock`. */
int hash_of(struct span data, struct hash *out_hash, struct err *err)
{
    static typeof(SHA256) *sha256;
    if (!sha256) {
        void *library = dlopen(CRYPTO_LIBRARY(OPENSSL_SHLIB_VERSION), RTLD_LAZY);
        sha256 = library ? (typeof(sha256))dlsym(library, "SHA256") : NULL;
    }
    if (!sha256)
        return err_set(err, ERR_UNSUPPORTED, "This takes OpenSSL: %s", dlerror());

    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!sha256(data.data, data.length, digest))
        return err_no_memory(err);
    text_encode_hex(out_hash->hex, span_of(digest, sizeof(digest)));
    return 0;
}
