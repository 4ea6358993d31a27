/* The certificate authority that sandboxes trust, and the certificates that it issues. */
#pragma once

#include <openssl/ssl.h>

#include "runtime/network/address.h"

/* Loads it from the working folder, or makes it there. Appends its certificate as PEM. */
int authority_open(struct buf *out_certificate, struct err *err);

/* Gives `ssl` a certificate for the name, and its key. */
int authority_certify(SSL *ssl, const struct host_name *name, struct err *err);
