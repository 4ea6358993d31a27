/* OpenSSL's objects and errors, in this project's idiom. */
#pragma once

#include <openssl/err.h>
#include <openssl/x509.h>

#include "runtime/base/err.h"

static inline void crypto_free_bio(BIO **bio)
{
    BIO_free(*bio);
}
#define OWNED_BIO CLEANUP(crypto_free_bio) BIO

static inline void crypto_free_certificate(X509 **certificate)
{
    X509_free(*certificate);
}
#define OWNED_X509 CLEANUP(crypto_free_certificate) X509

/* As err_from_errno(), for OpenSSL's queue of errors. All fibers share that, so it is emptied. */
static inline int crypto_fail(struct err *err, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return err_set(err, ERR_INTERNAL, "%s: %s", what, reason ? reason : "OpenSSL failed");
}
