/* What the edge counts. */
#pragma once

enum metrics_gauge {
    METRICS_CONNECTIONS,
    METRICS_WEBSOCKETS,
    METRICS_GAUGE_COUNT
};

void metrics_adjust(enum metrics_gauge gauge, int change);
void metrics_count_eviction(void);
/* `route` is one of a few strings that live as long as the program. */
void metrics_count_request(const char *route, unsigned status);
