/* Sizes and times, as people read them. */
#pragma once

#include <stdint.h>

struct amount {
    char text[32];
};

/* "512 B", "1.5 MB": in units of 1024, as `memory_mb` is. */
struct amount amount_of_bytes(double bytes);
/* "40 ms", "12 s", "5 min", "3 h", "2 days" */
struct amount amount_of_ms(int64_t ms);
/* "5 min ago", from a time as the daemon gives it. "" for anything else, or NULL. */
struct amount amount_since(const char *time);

/* "90s", "15m", "12h", "30d". Returns -1 for anything else, for 0, and for more than the most. */
int amount_parse_seconds(const char *text, uint64_t max_seconds, uint64_t *out_seconds);
