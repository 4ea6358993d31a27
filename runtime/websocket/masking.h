/*
 * A client must mask each frame, and a server none (RFC 6455, 5.1). libwebsockets takes either
 * kind from both, and doesn't tell which it got. So this follows the frames' bounds beside it.
 */
#pragma once

#include "runtime/base/buf.h"

/* Start with a zeroed one, at the first frame. */
struct masking {
    bool is_wanted;
    uint8_t header_bytes; /* that have been seen of the present frame */
    uint8_t length_bytes; /* that follow its first two */
    uint64_t length;      /* as far as those have come */
    uint64_t skipped_bytes;
};

/* How many bytes come before the one that breaks the rule: all, if none does. */
size_t masking_check(struct masking *masking, struct span input);
