/*
 * A proxy that is given a name resolves it anew, and we can't see to what. So it is given only
 * names that the operator's exact rules allow, which may lead anywhere. For a name under a wildcard
 * or `public` it gets the address that was checked, and so the host must be able to resolve that.
 *
 * What remains: a `deny` of a subnet doesn't bind an exact name that the proxy resolves otherwise
 * than the host, and we know neither the proxy's own addresses nor what its network routes where.
 */
#include "runtime/gateway/upstream.h"

#include "runtime/dialer/dial.h"
#include "runtime/dialer/proxy.h"
#include "runtime/gateway/denial.h"

#define HTTP_PORT 80
#define CONNECT_WAIT_MS 30000
/* Behind a proxy, the host's resolver may never answer for a name outside. */
#define OPTIONAL_RESOLVE_WAIT_MS 1000

struct attempt {
    struct upstream *upstream;
    struct tenant *tenant;
    const struct destination *destination;
    int64_t deadline_ms;
    enum verdict refusal; /* if that is why it failed */
};

/* Drops the addresses that aren't allowed, and fails if that is all of them. */
static int keep_allowed(struct attempt *attempt, struct address_list *addresses)
{
    size_t count = 0;
    enum verdict verdict = VERDICT_ALLOWED;
    for (size_t i = 0; i < addresses->count; i++) {
        verdict =
            destination_check_address(attempt->tenant, attempt->destination, &addresses->items[i]);
        if (verdict == VERDICT_ALLOWED)
            addresses->items[count++] = addresses->items[i];
    }
    addresses->count = count;
    if (count > 0)
        return 0;
    attempt->refusal = verdict;
    return -1;
}

static int go_directly(struct attempt *attempt, const struct address_list *addresses,
                       struct err *err)
{
    struct upstream *upstream = attempt->upstream;
    if (dial(addresses, attempt->destination->port, attempt->deadline_ms, &upstream->socket,
             &upstream->address, err) < 0)
        return -1;
    upstream->way = UPSTREAM_BY_ADDRESS;
    return 0;
}

static int tunnel_to(struct attempt *attempt, const char *host, struct err *err)
{
    return proxy_connect(&attempt->tenant->id, host, attempt->destination->port,
                         attempt->deadline_ms, &attempt->upstream->socket, err);
}

static int proxy_by_name(struct attempt *attempt, struct err *err)
{
    attempt->upstream->way = UPSTREAM_BY_NAME;
    if (attempt->destination->port != HTTP_PORT)
        return tunnel_to(attempt, attempt->destination->host.text, err);

    /* Most proxies refuse CONNECT to this port. An address gets no URL, which would replace Host.
     */
    attempt->upstream->proxy_fields = proxy_fields();
    return proxy_reach(&attempt->tenant->id, attempt->deadline_ms, &attempt->upstream->socket, err);
}

/* Our order says nothing of what the proxy can reach, and every proxy has IPv4. */
static int tunnel_by_address(struct attempt *attempt, const struct address_list *addresses,
                             struct err *err)
{
    struct upstream *upstream = attempt->upstream;
    upstream->way = UPSTREAM_BY_ADDRESS;
    upstream->address = addresses->items[0];
    for (size_t i = 1; i < addresses->count && !address_is_v4(&upstream->address); i++)
        upstream->address = addresses->items[i];
    return tunnel_to(attempt, address_format(&upstream->address).text, err);
}

static int advise_exact_rule(const struct destination *destination, struct err *err)
{
    return err_reword(
        err,
        "%s The proxy is given a name only if a rule has it in full. The operator can "
        "run: paddock policy allow %s:%u",
        err->message, destination->host.text, destination->port);
}

static int connect_name_with_proxy(struct attempt *attempt, struct err *err)
{
    const struct destination *destination = attempt->destination;
    int64_t deadline_ms = destination_is_exact(attempt->tenant, destination)
                              ? clock_monotonic_ms() + OPTIONAL_RESOLVE_WAIT_MS
                              : attempt->deadline_ms;
    struct address_list addresses;
    int resolved =
        resolve(&attempt->tenant->id, destination->host.text, deadline_ms, &addresses, err);
    bool is_exact = destination_is_exact(attempt->tenant, destination);
    /* Or a sandbox could keep its look-ups busy, to have a name's addresses go unchecked. */
    if (resolved < 0 && err->code == ERR_LIMIT)
        return -1;
    if (resolved < 0)
        return is_exact ? proxy_by_name(attempt, err) : advise_exact_rule(destination, err);

    size_t resolved_count = addresses.count;
    if (keep_allowed(attempt, &addresses) < 0)
        return -1;
    struct address_list direct = {0};
    for (size_t i = 0; i < addresses.count; i++)
        if (!proxy_serves_address(&addresses.items[i], destination->port))
            direct.items[direct.count++] = addresses.items[i];
    if (direct.count > 0)
        return go_directly(attempt, &direct, err);

    if (is_exact && addresses.count == resolved_count) {
        attempt->upstream->resolved = addresses;
        return proxy_by_name(attempt, err);
    }
    if (tunnel_by_address(attempt, &addresses, err) == 0)
        return 0;
    return err->code == ERR_DENIED && !is_exact ? advise_exact_rule(destination, err) : -1;
}

static int connect_any(struct attempt *attempt, struct err *err)
{
    const struct destination *destination = attempt->destination;
    struct address_list addresses = {.items = {destination->dialled}, .count = 1};
    if (!destination->stand_in)
        return proxy_serves_address(&destination->dialled, destination->port)
                   ? tunnel_by_address(attempt, &addresses, err)
                   : go_directly(attempt, &addresses, err);

    if (!access_find_pin(attempt->tenant->access, &destination->host, &addresses.items[0])) {
        if (proxy_serves_name(&destination->host, destination->port))
            return connect_name_with_proxy(attempt, err);
        if (resolve(&attempt->tenant->id, destination->host.text, attempt->deadline_ms, &addresses,
                    err) < 0)
            return -1;
    }
    return keep_allowed(attempt, &addresses) < 0 ? -1 : go_directly(attempt, &addresses, err);
}

int upstream_connect(struct upstream *upstream, struct tenant *tenant,
                     const struct destination *destination)
{
    struct err err;
    struct attempt attempt = {upstream, tenant, destination, clock_monotonic_ms() + CONNECT_WAIT_MS,
                              VERDICT_ALLOWED};
    int result = connect_any(&attempt, &err);
    if (fiber_is_cancelled())
        return -1;
    /* The rules may have changed while we dialled. */
    if (result == 0)
        attempt.refusal = upstream_check(upstream, tenant, destination);

    if (attempt.refusal != VERDICT_ALLOWED) {
        denial_report_verdict(tenant, destination->host.text, destination->port, attempt.refusal);
        return -1;
    }
    if (result < 0)
        denial_report(tenant, destination->host.text, destination->port, DENIAL_UPSTREAM,
                      err.message);
    return result;
}

enum verdict upstream_check(const struct upstream *upstream, const struct tenant *tenant,
                            const struct destination *destination)
{
    enum verdict verdict = destination_check(tenant, destination);
    if (verdict != VERDICT_ALLOWED || upstream->way == UPSTREAM_PENDING)
        return verdict;
    if (upstream->way == UPSTREAM_BY_ADDRESS)
        return destination_check_address(tenant, destination, &upstream->address);
    if (!destination_is_exact(tenant, destination))
        return VERDICT_PRIVATE;
    for (size_t i = 0; i < upstream->resolved.count && verdict == VERDICT_ALLOWED; i++)
        verdict = destination_check_address(tenant, destination, &upstream->resolved.items[i]);
    return verdict;
}
