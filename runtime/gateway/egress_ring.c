#include "runtime/gateway/egress_ring.h"

#include <bpf/libbpf.h>

#include "ebpf/egress.h"
#include "runtime/gateway/denial.h"
#include "runtime/gateway/destination.h"

static struct ring_buffer *ring;
static uv_poll_t watch;

static void report(struct tenant *tenant, const struct egress_denial *record)
{
    struct address dialled;
    memcpy(dialled.bytes, record->address, sizeof(dialled.bytes));
    struct destination destination = destination_of(tenant, &dialled, record->port);
    enum verdict verdict = destination_check(tenant, &destination);

    if (record->protocol == IPPROTO_TCP) {
        if (verdict != VERDICT_ALLOWED)
            denial_report_verdict(tenant, destination.host.text, record->port, verdict);
        return;
    }
    /* getaddrinfo() sorts its results by connecting UDP to each, and QUIC falls back to TCP. */
    if (!destination.stand_in)
        denial_report(tenant, destination.host.text, record->port, DENIAL_PROTOCOL,
                      "Only TCP leaves a sandbox.");
}

static int on_record(void *context UNUSED, void *data, size_t size)
{
    const struct egress_denial *record = data;
    if (size < sizeof(*record))
        return 0;
    list_for_each(struct tenant, tenant, &tenants, link)
        if (tenant->entries.cgroup == record->cgroup)
            report(tenant, record);
    return 0;
}

static void on_readable(uv_poll_t *handle UNUSED, int status UNUSED, int ready UNUSED)
{
    ring_buffer__consume(ring);
}

int egress_ring_open(int ring_fd, struct err *err)
{
    ring = ring_buffer__new(ring_fd, on_record, NULL, NULL);
    if (!ring)
        return err_from_errno(err, "open the ring of denials");
    int result = uv_poll_init(uv_default_loop(), &watch, ring_fd);
    if (result < 0)
        return err_set(err, ERR_INTERNAL, "watch the ring of denials: %s", uv_strerror(result));
    uv_poll_start(&watch, UV_READABLE, on_readable);
    return 0;
}

void egress_ring_drain(void)
{
    if (ring)
        ring_buffer__consume(ring);
}
