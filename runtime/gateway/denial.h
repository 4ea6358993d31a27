/* Tells the daemon what was refused, and why. Past a rate for each sandbox, it only counts. */
#pragma once

#include "runtime/gateway/protocol.h"
#include "runtime/gateway/service.h"
#include "runtime/gateway/tenant.h"

/* Once: where the events go. */
void denial_open(struct service *control);

/* These don't wait. `reason` is a DENIAL_*. */
void denial_report(struct tenant *tenant, const char *host, uint16_t port, const char *reason,
                   const char *detail);
void denial_report_verdict(struct tenant *tenant, const char *host, uint16_t port,
                           enum verdict verdict);
