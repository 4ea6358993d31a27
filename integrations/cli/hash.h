/* SHA-256, for the few commands that need it. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

struct hash {
    char hex[65];
};

int hash_of(struct span data, struct hash *out_hash, struct err *err);
