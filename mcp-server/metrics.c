#include "mcp-server/metrics.h"

#include <inttypes.h>

#include "runtime/pool/pool.h"
#include "runtime/sandbox/gateway_link.h"
#include "runtime/sandbox/sandbox.h"

#define TOOLS_MAX 64

static const double bounds_seconds[] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 50};

static struct tally {
    const char *tool;
    uint64_t calls;
    uint64_t failures;
    double seconds;
    uint64_t within[ARRAY_LENGTH(bounds_seconds)];
} tallies[TOOLS_MAX + 1]; /* those in use come first */

void metrics_count_call(const char *tool, bool failed, int64_t duration_us)
{
    struct tally *tally = tallies;
    while (tally->tool && tally->tool != tool)
        tally++;
    if (tally == tallies + TOOLS_MAX)
        return;

    double seconds = (double)duration_us / 1e6;
    tally->tool = tool;
    tally->calls++;
    tally->failures += failed;
    tally->seconds += seconds;
    for (size_t i = 0; i < ARRAY_LENGTH(bounds_seconds); i++)
        tally->within[i] += seconds <= bounds_seconds[i];
}

static void put_title(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP paddock_%s %s\n# TYPE paddock_%s %s\n", name, help, name, type);
}

static void put_gauge(struct buf *out, const char *name, const char *help, uint64_t value)
{
    put_title(out, name, "gauge", help);
    buf_printf(out, "paddock_%s %" PRIu64 "\n", name, value);
}

static void put_sandboxes(struct buf *out, const struct runtime *runtime, const char *owner)
{
    size_t counts[SANDBOX_ERROR + 1] = {0};
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        counts[sandbox->state] += !owner || strcmp(sandbox->owner, owner) == 0;
    put_title(out, "sandboxes", "gauge", "Sandboxes, by state.");
    for (size_t state = 0; state < ARRAY_LENGTH(counts); state++)
        buf_printf(out, "paddock_sandboxes{state=\"%s\"} %zu\n",
                   sandbox_state_name((enum sandbox_state)state), counts[state]);
}

static void put_calls(struct buf *out)
{
    put_title(out, "tool_failures_total", "counter", "Calls that ended in an error.");
    for (const struct tally *tally = tallies; tally->tool; tally++)
        buf_printf(out, "paddock_tool_failures_total{tool=\"%s\"} %" PRIu64 "\n", tally->tool,
                   tally->failures);

    put_title(out, "tool_call_seconds", "histogram", "How long calls took.");
    for (const struct tally *tally = tallies; tally->tool; tally++) {
        for (size_t i = 0; i < ARRAY_LENGTH(bounds_seconds); i++)
            buf_printf(out, "paddock_tool_call_seconds_bucket{tool=\"%s\",le=\"%g\"} %" PRIu64 "\n",
                       tally->tool, bounds_seconds[i], tally->within[i]);
        buf_printf(out,
                   "paddock_tool_call_seconds_bucket{tool=\"%s\",le=\"+Inf\"} %" PRIu64 "\n"
                   "paddock_tool_call_seconds_sum{tool=\"%s\"} %.6f\n"
                   "paddock_tool_call_seconds_count{tool=\"%s\"} %" PRIu64 "\n",
                   tally->tool, tally->calls, tally->tool, tally->seconds, tally->tool,
                   tally->calls);
    }
}

static void put_pool(struct buf *out, const struct runtime *runtime)
{
    struct pool_totals totals = pool_count(runtime);
    put_gauge(out, "spares", "Sandboxes of the default image that are made ahead.", totals.spares);
    put_gauge(out, "warm_sandboxes", "Those of templates and other images.", totals.others);
    put_gauge(out, "warm_memory_bytes", "What the latter take.", totals.others_memory_bytes);
    put_title(out, "pool_claims_total", "counter", "Creations that the pool might have served.");
    buf_printf(out,
               "paddock_pool_claims_total{warm=\"true\"} %" PRIu64 "\n"
               "paddock_pool_claims_total{warm=\"false\"} %" PRIu64 "\n",
               totals.warm_claims, totals.cold_claims);
}

void metrics_put(struct buf *out, const struct runtime *runtime, const char *owner)
{
    put_title(out, "build_info", "gauge", "Paddock's version.");
    buf_append_string(out, "paddock_build_info{version=\"" PADDOCK_VERSION "\"} 1\n");
    put_sandboxes(out, runtime, owner);
    if (owner)
        return;

    put_pool(out, runtime);
    put_gauge(out, "gateway_up", "Whether the gateway runs.",
              gateway_link_pid(runtime->gateway) != 0);
    put_gauge(out, "disk_low", "Whether the host's disk is too full for sandboxes to write.",
              runtime->disk_low);
    put_calls(out);
}
