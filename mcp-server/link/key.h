/* The cluster's key, as its file holds it. The command line checks it too, and links no TLS. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

#define LINK_KEY_MIN_BYTES 32
#define LINK_KEY_FILE_MAX_BYTES (64 * KIB)

/* One newline at the end is no part of it, since editors and shells add and drop that. */
static inline int link_key_find(struct span file, struct span *out_key, struct err *err)
{
    if (file.length > 0 && file.data[file.length - 1] == '\n')
        file.length--;
    if (file.length < LINK_KEY_MIN_BYTES)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The key has %zu bytes, and needs at least %d. Make one with: openssl rand "
                       "-hex 32",
                       file.length, LINK_KEY_MIN_BYTES);
    *out_key = file;
    return 0;
}
