#include "mcp-server/edge/metrics.h"

static long gauges[METRICS_GAUGE_COUNT];

void metrics_adjust(enum metrics_gauge gauge, int change)
{
    gauges[gauge] += change;
}
