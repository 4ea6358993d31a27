/* Lists of trusted certificates: the gateway's own, and the files that sandboxes get. */
#pragma once

#include <openssl/x509.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* Both take PEM, and pass over whatever in it is not a certificate. */

/*
 * Brings the GATEWAY_TRUST_* files in the working folder up to date. Their bytes follow from the
 * arguments alone, and a file that is right already is not touched.
 */
int trust_write_files(struct span host, struct span authority, struct err *err);

/* This is slow: OpenSSL 3.0 takes about half a millisecond to decode each certificate. */
void trust_fill_store(X509_STORE *store, struct span certificates);
