#include "runtime/gateway/denial.h"

#include <stdio.h>

#include "runtime/gateway/traffic.h"

#define DENIALS_PER_SECOND 50
#define DENIALS_BURST 200

static struct service *daemon_service;

void denial_open(struct service *control)
{
    daemon_service = control;
}

void denial_report(struct tenant *tenant, const char *host, uint16_t port, const char *reason,
                   const char *detail)
{
    if (!rate_take(&tenant->denials, DENIALS_PER_SECOND, DENIALS_BURST)) {
        traffic_report_dropped_denial(tenant);
        return;
    }
    OWNED_JSON *event = json_pack("{sssssssiss}", "event", "denied", "sandbox", tenant->id.text,
                                  "host", host, "port", port, "reason", reason);
    if (!event)
        return;
    if (detail)
        json_object_set_new(event, "detail", json_from_bytes(span_of_string(detail)));
    service_send(daemon_service, event);
}

void denial_report_verdict(struct tenant *tenant, const char *host, uint16_t port,
                           enum verdict verdict)
{
    if (!tenant->player) {
        denial_report(tenant, host, port, verdict_name(verdict), NULL);
        return;
    }
    char detail[128];
    snprintf(detail, sizeof(detail),
             tenant->player->recording
                 ? "The network is off, and the recording of %s has nothing from there."
                 : "The network is off, and the recording of %s is no longer kept.",
             tenant->player->source.text);
    denial_report(tenant, host, port, DENIAL_PLAYBACK, detail);
}
