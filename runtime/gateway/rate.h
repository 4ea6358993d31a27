/* A token bucket. */
#pragma once

#include <stdbool.h>

#include "runtime/base/clock.h"
#include "runtime/base/macros.h"

/* A zeroed one is full. */
struct rate {
    int64_t full_at_us;
};

/* Whether one more may happen now. */
static inline bool rate_take(struct rate *rate, int64_t per_second, int64_t burst)
{
    int64_t now_us = clock_read_us(CLOCK_MONOTONIC);
    int64_t cost_us = 1000000 / per_second;
    int64_t full_at_us = MAX(rate->full_at_us, now_us) + cost_us;
    if (full_at_us - now_us > burst * cost_us)
        return false;
    rate->full_at_us = full_at_us;
    return true;
}
