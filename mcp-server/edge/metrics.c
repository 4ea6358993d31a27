#include "mcp-server/edge/metrics.h"

#include <inttypes.h>

#include "mcp-server/edge/routes.h"

/* Apps choose the status of a preview, so they could use up any number of rows. */
#define ROWS_MAX 256
#define ROWS_FOR_RARE_STATUSES 128

struct row {
    const char *route;
    unsigned status;
    uint64_t count;
};

static struct {
    long gauges[METRICS_GAUGE_COUNT];
    uint64_t evictions;
    struct row rows[ROWS_MAX];
    size_t row_count;
} metrics;

void metrics_adjust(enum metrics_gauge gauge, int change)
{
    metrics.gauges[gauge] += change;
}

void metrics_count_eviction(void)
{
    metrics.evictions++;
}

static struct row *find_row(const char *route, unsigned status, size_t max_rows)
{
    for (size_t i = 0; i < metrics.row_count; i++)
        if (metrics.rows[i].status == status && strcmp(metrics.rows[i].route, route) == 0)
            return &metrics.rows[i];
    if (metrics.row_count >= max_rows)
        return NULL;
    metrics.rows[metrics.row_count] = (struct row){.route = route, .status = status};
    return &metrics.rows[metrics.row_count++];
}

void metrics_count_request(const char *route, unsigned status)
{
    struct row *row = find_row(route, status, ROWS_FOR_RARE_STATUSES)
                          ?: find_row(route, status - status % 100, ROWS_MAX);
    if (row)
        row->count++;
}

static void put_header(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP paddock_edge_%s %s\n# TYPE paddock_edge_%s %s\n", name, help, name,
               type);
}

static void put_own(struct buf *out)
{
    put_header(out, "connections", "gauge", "Open connections of clients.");
    buf_printf(out, "paddock_edge_connections %ld\n", metrics.gauges[METRICS_CONNECTIONS]);
    put_header(out, "websockets", "gauge", "Open websockets, other than those of previews.");
    buf_printf(out, "paddock_edge_websockets %ld\n", metrics.gauges[METRICS_WEBSOCKETS]);
    put_header(out, "evictions_total", "counter", "Waiting connections closed to make room.");
    buf_printf(out, "paddock_edge_evictions_total %" PRIu64 "\n", metrics.evictions);
    put_header(out, "requests_total", "counter", "Requests that have ended.");
    for (const struct row *row = metrics.rows; row < metrics.rows + metrics.row_count; row++)
        buf_printf(out, "paddock_edge_requests_total{route=\"%s\",status=\"%u\"} %" PRIu64 "\n",
                   row->route, row->status, row->count);
}

void metrics_serve(struct request *request)
{
    if (request_check_reads(request) < 0)
        return;
    OWNED_JSON *hello = json_pack("{s:s}", "open", "metrics");
    OWNED_DOOR door = {0};
    if (request_open_door(request, hello, &door) < 0)
        return;

    OWNED_BUF text = {0};
    buf_append_span(&text, json_get_span(door.answer, "text"));
    if (json_get_bool(door.greeting, "operator"))
        put_own(&text);
    if (!hello || text.failed)
        request_reply_json(request, 500, NULL);
    else
        request_reply(request, 200, "text/plain; version=0.0.4; charset=utf-8", buf_span(&text));
}
