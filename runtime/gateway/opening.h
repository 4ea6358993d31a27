/* Tells which protocol a client speaks, from its first bytes. */
#pragma once

#include "runtime/base/buf.h"

enum opening {
    /* These two need more bytes. */
    OPENING_LIKELY_WEB, /* so far it is what TLS or everyday HTTP starts with */
    OPENING_UNCLEAR,    /* it may yet be HTTP, or a whole message that awaits its answer */

    OPENING_TLS,
    OPENING_HTTP, /* version 1, as the most lenient server would take it */
    OPENING_SSH,
    OPENING_OTHER,
};

/* Once it has decided, more bytes don't change the result. */
enum opening opening_classify(struct span first_bytes);
