/* The form of our tokens. All others are JWTs. */
#pragma once

#include "runtime/base/buf.h"

/* They have letters, digits and "_". A longer one is wrong without asking. */
#define TOKEN_BYTES_MAX 128
#define TOKEN_PREFIX "pdk_" /* of an owner's */
#define TOKEN_LINK_PREFIX "pdl_"
/* In a cluster, it follows either prefix if only one runner knows the token. It is no hex digit. */
#define TOKEN_ONE_RUNNER_MARK "r"

/* Characters after the prefix, in one that the operator makes up for `tokens_file`. */
#define TOKEN_RANDOM_MIN 32

/*
 * Whether it is short, or repeats or counts. 32 random hex digits have about 29 different pairs of
 * neighbours, and 20 different steps between them.
 */
static inline bool token_is_guessable(struct span token)
{
    enum {
        PAIRS_MIN = 18,
        STEPS_MIN = 8
    };
    struct span rest = span_slice(token, strlen(TOKEN_PREFIX), SIZE_MAX);
    bool has_step[UINT8_MAX + 1] = {0};
    size_t pairs = 0;
    size_t steps = 0;
    for (size_t i = 1; i < rest.length; i++) {
        uint8_t step = (uint8_t)(rest.data[i] - rest.data[i - 1]);
        pairs += !memmem(rest.data, i, rest.data + i - 1, 2);
        steps += !has_step[step];
        has_step[step] = true;
    }
    return rest.length < TOKEN_RANDOM_MIN || pairs < PAIRS_MIN || steps < STEPS_MIN;
}
