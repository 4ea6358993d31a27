/* Tells the daemon of connections and of secrets' uses, for the trace: see protocol.h. */
#pragma once

#include "runtime/gateway/destination.h"
#include "runtime/gateway/service.h"

/* Once: where the events go. */
void traffic_open(struct service *control);

/* None of these waits. */

/* Just before both sockets are closed. */
void traffic_report_connection(struct tenant *tenant, const struct destination *destination,
                               int client_fd, int upstream_fd);
void traffic_report_secret(struct tenant *tenant, const char *name, const char *host, uint16_t port,
                           const char *method);
/* `reason` is an UNRECORDED_*. */
void traffic_report_unrecorded(struct tenant *tenant, const char *host, uint16_t port,
                               const char *reason);
/* For a sandbox that isn't served, and may be deleted. */
void traffic_report_eviction(const struct sandbox_id *id);
void traffic_report_dropped_denial(struct tenant *tenant);

/* Sends what waits to be merged. */
void traffic_flush(struct tenant *tenant);
