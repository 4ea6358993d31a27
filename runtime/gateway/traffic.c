#include "runtime/gateway/traffic.h"

#include "runtime/gateway/protocol.h"
#include "runtime/gateway/tcp_count.h"

#define REPORTS_PER_SECOND 10
#define REPORTS_BURST 100
#define MERGE_MS 1000
#define MERGED_MAX 64

static struct service *daemon_service;

void traffic_open(struct service *control)
{
    daemon_service = control;
}

static void send_event(const struct tenant *tenant, json_t *event)
{
    if (json_object_set_new(event, "sandbox", json_string(tenant->id.text)) == 0)
        service_send(daemon_service, event);
}

void traffic_flush(struct tenant *tenant)
{
    OWNED_JSON *merged = TAKE(tenant->merged);
    const char *key;
    json_t *event;
    json_object_foreach(merged, key, event) {
        send_event(tenant, event);
    }
}

static void merge_main(void *context)
{
    struct tenant *tenant = context;
    fiber_sleep(MERGE_MS);
    tenant->is_merging = false;
    traffic_flush(tenant);
    tenant_release(tenant);
}

/* The waiting event that has the same members as `subject`, which may lose some. NULL on failure.
 */
static json_t *find_like(struct tenant *tenant, json_t *subject)
{
    OWNED_BUF key = {0};
    json_append(&key, subject);
    tenant->merged = tenant->merged ?: json_object();
    json_t *like = key.failed ? NULL : json_object_get(tenant->merged, buf_string(&key));
    if (like || key.failed)
        return like;
    if (json_object_size(tenant->merged) < MERGED_MAX || !json_has(subject, "host"))
        return json_object_set(tenant->merged, buf_string(&key), subject) < 0 ? NULL : subject;

    json_object_del(subject, "host");
    json_object_del(subject, "port");
    json_object_del(subject, "method");
    return find_like(tenant, subject);
}

/* Takes both objects. The members of `sums` are added up when events are merged. */
static void report(struct tenant *tenant, json_t *subject, json_t *sums)
{
    OWNED_JSON *owned_subject = subject;
    OWNED_JSON *owned_sums = sums;
    struct err ignored;
    if (!tenant->is_merging && !rate_take(&tenant->reports, REPORTS_PER_SECOND, REPORTS_BURST) &&
        fiber_start(merge_main, tenant, NULL, &ignored) == 0) {
        tenant->is_merging = true;
        tenant_hold(tenant);
    }

    json_t *event = tenant->is_merging ? find_like(tenant, subject) : subject;
    const char *key;
    json_t *value;
    json_object_foreach(sums, key, value) {
        json_object_set_new(event, key,
                            json_integer(json_get_integer(event, key) + json_integer_value(value)));
    }
    if (!tenant->is_merging)
        send_event(tenant, event);
}

void traffic_report_connection(struct tenant *tenant, const struct destination *destination,
                               int client_fd, int upstream_fd)
{
    report(tenant,
           json_pack("{ss ss si}", "event", "connection", "host", destination->host.text, "port",
                     destination->port),
           json_pack("{si sI sI}", "count", 1, "sent_bytes",
                     (json_int_t)tcp_count_written(upstream_fd), "received_bytes",
                     (json_int_t)tcp_count_written(client_fd)));
}

void traffic_report_secret(struct tenant *tenant, const char *name, const char *host, uint16_t port,
                           const char *method)
{
    report(tenant,
           json_pack("{ss ss ss si so}", "event", "secret", "name", name, "host", host, "port",
                     port, "method", json_from_bytes(span_of_string(method))),
           json_pack("{si}", "count", 1));
}

void traffic_report_unrecorded(struct tenant *tenant, const char *host, uint16_t port,
                               const char *reason)
{
    report(tenant,
           json_pack("{ss ss si ss}", "event", "unrecorded", "host", host, "port", port, "reason",
                     reason),
           json_pack("{si}", "count", 1));
}

void traffic_report_eviction(const struct sandbox_id *id)
{
    OWNED_JSON *event = json_pack("{ss ss ss si}", "event", "unrecorded", "sandbox", id->text,
                                  "reason", UNRECORDED_EVICTED, "count", 1);
    if (event)
        service_send(daemon_service, event);
}

void traffic_report_dropped_denial(struct tenant *tenant)
{
    report(tenant,
           json_pack("{ss ss ss}", "event", "dropped", "reason", "too_many", "of", "denied"),
           json_pack("{si}", "count", 1));
}
