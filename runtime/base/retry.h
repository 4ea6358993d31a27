/* Waits that double while something keeps failing. */
#pragma once

#include <stdbool.h>

#include "runtime/base/err.h"
#include "runtime/base/log.h"

/* The wait that follows `wait_ms`, which is 0 before the first. */
static inline int64_t retry_next_ms(int64_t wait_ms, int64_t first_ms, int64_t longest_ms)
{
    return MIN(MAX(2 * wait_ms, first_ms), longest_ms);
}

/* For work in the background, whose failures nobody is waiting to hear of. */
struct retry {
    const char *work; /* for the log, such as "delete an archive" */
    int64_t first_ms;
    int64_t longest_ms;
    int64_t wait_ms; /* before the next try; 0 unless the latest failed */
};

/* Takes a try's result, and returns whether it failed. Of a run of failures, it logs the first. */
static inline bool retry_is_needed(struct retry *retry, int result, const struct err *err)
{
    if (result < 0 && retry->wait_ms == 0)
        log_line("%s, which will be tried again: %s", retry->work, err->message);
    retry->wait_ms =
        result < 0 ? retry_next_ms(retry->wait_ms, retry->first_ms, retry->longest_ms) : 0;
    return result < 0;
}
