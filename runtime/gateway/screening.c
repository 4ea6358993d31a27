#include "runtime/gateway/screening.h"

#include <errno.h>

#include "runtime/gateway/denial.h"
#include "runtime/gateway/inspect/inspect.h"
#include "runtime/gateway/opening.h"
#include "runtime/gateway/tls_hello.h"
#include "runtime/gateway/traffic.h"
#include "runtime/loop/raw_relay.h"

#define OPENING_MAX_BYTES (32 * KIB)
#define READ_BYTES (4 * KIB)
#define HELLO_WAIT_MS 30000
/* On other ports, how long bytes are held back because they look like the start of a request. */
#define HOLD_MS 1000

enum outcome {
    OUTCOME_UNDECIDED,
    OUTCOME_REFUSE,
    OUTCOME_RELAY,
    OUTCOME_INSPECT_PLAIN,
    OUTCOME_INSPECT_TLS,
};

struct screening {
    struct inspection inspection;
    struct tenant *tenant;
    bool is_web_port;
    struct buf first_bytes;
    size_t passed_bytes; /* of those */
    enum opening opening;
};

static void deny(const struct inspection *inspection, const char *reason, const char *detail)
{
    const struct screening *screening = CONTAINER_OF(inspection, struct screening, inspection);
    denial_report(screening->tenant, inspection->name->text, inspection->port, reason, detail);
}

static void use(const struct inspection *inspection, const char *secret, const char *method)
{
    const struct screening *screening = CONTAINER_OF(inspection, struct screening, inspection);
    traffic_report_secret(screening->tenant, secret, inspection->name->text, inspection->port,
                          method);
}

static void skip(const struct inspection *inspection, const char *reason)
{
    const struct screening *screening = CONTAINER_OF(inspection, struct screening, inspection);
    traffic_report_unrecorded(screening->tenant, inspection->name->text, inspection->port, reason);
}

static enum outcome refuse(struct screening *screening, const char *reason, const char *detail)
{
    deny(&screening->inspection, reason, detail);
    return OUTCOME_REFUSE;
}

static enum outcome judge_other(struct screening *screening)
{
    if (!screening->is_web_port)
        return OUTCOME_RELAY;
    return refuse(screening, DENIAL_PROTOCOL, "Ports 80 and 443 carry only HTTP/1, TLS and SSH.");
}

static enum outcome judge_hello(struct screening *screening)
{
    const struct inspection *inspection = &screening->inspection;
    struct host_name name;
    enum tls_hello hello = tls_hello_parse(buf_span(&screening->first_bytes), &name);
    if (hello == TLS_HELLO_INCOMPLETE)
        return OUTCOME_UNDECIDED;
    if (hello == TLS_HELLO_MALFORMED)
        return refuse(screening, DENIAL_PROTOCOL, "The TLS hello is malformed.");
    if (hello == TLS_HELLO_NAMELESS)
        return refuse(screening, DENIAL_MISMATCH,
                      "The TLS hello names no server. Have the client send the host's name (SNI).");

    if (strcmp(name.text, inspection->name->text) != 0) {
        struct err err;
        err_record(&err, ERR_DENIED, "The TLS hello asks for %s.", name.text);
        return refuse(screening, DENIAL_MISMATCH, err.message);
    }
    if (inspection->recording || secrets_cover(inspection->grants, &name, inspection->port))
        return OUTCOME_INSPECT_TLS;
    return OUTCOME_RELAY;
}

static enum outcome judge(struct screening *screening)
{
    screening->opening = opening_classify(buf_span(&screening->first_bytes));
    bool is_web = screening->opening == OPENING_TLS || screening->opening == OPENING_HTTP;
    if (is_web && screening->passed_bytes > 0)
        return refuse(screening, DENIAL_PROTOCOL,
                      "The start of the request came in pieces, too slowly to be checked.");

    switch (screening->opening) {
    case OPENING_TLS:
        return judge_hello(screening);
    case OPENING_HTTP:
        return OUTCOME_INSPECT_PLAIN;
    case OPENING_SSH:
        return OUTCOME_RELAY;
    case OPENING_OTHER:
        return judge_other(screening);
    default:
        return OUTCOME_UNDECIDED;
    }
}

/* When the client has ended, or has said too much or too little, and it is still not clear. */
static enum outcome judge_unfinished(struct screening *screening)
{
    if (screening->first_bytes.length == 0)
        return OUTCOME_RELAY;
    if (screening->opening == OPENING_TLS)
        return refuse(screening, DENIAL_PROTOCOL, "The TLS hello is incomplete.");
    if (screening->first_bytes.length >= OPENING_MAX_BYTES)
        return refuse(screening, DENIAL_PROTOCOL, "The request's first line is too long.");
    return judge_other(screening);
}

static int pass_on(struct screening *screening)
{
    struct span rest =
        span_slice(buf_span(&screening->first_bytes), screening->passed_bytes, SIZE_MAX);
    screening->passed_bytes += rest.length;
    return socket_write_all(screening->inspection.upstream, rest, FIBER_FOREVER);
}

/*
 * On other ports than the web's, a client may wait for an answer to bytes that could still become a
 * request. They are passed on, and if they do become one, it is refused before it is whole.
 */
static enum outcome listen_to_client(struct screening *screening)
{
    struct buf *bytes = &screening->first_bytes;
    int64_t hello_deadline_ms = FIBER_FOREVER;
    while (bytes->length < OPENING_MAX_BYTES) {
        bool is_strict = screening->is_web_port || screening->opening == OPENING_TLS;
        if (is_strict && hello_deadline_ms == FIBER_FOREVER)
            hello_deadline_ms = clock_monotonic_ms() + HELLO_WAIT_MS;
        bool is_passing = screening->opening == OPENING_UNCLEAR || screening->passed_bytes > 0;
        if (!is_strict && is_passing && pass_on(screening) < 0)
            return OUTCOME_REFUSE;
        bool is_holding = !is_strict && bytes->length > screening->passed_bytes;

        uint8_t data[READ_BYTES];
        ssize_t length =
            socket_read(screening->inspection.client, data, sizeof(data),
                        is_holding ? clock_monotonic_ms() + HOLD_MS : hello_deadline_ms);
        bool is_late = length < 0 && errno == ETIMEDOUT;
        if (is_late && is_holding && pass_on(screening) == 0)
            continue;
        if (length == 0 || (is_late && is_strict && bytes->length > 0))
            break;
        if (length < 0)
            return OUTCOME_REFUSE;

        buf_append(bytes, data, (size_t)length);
        enum outcome outcome = bytes->failed ? OUTCOME_REFUSE : judge(screening);
        if (outcome != OUTCOME_UNDECIDED)
            return outcome;
    }
    return judge_unfinished(screening);
}

static void screening_free(struct screening *screening)
{
    buf_free(&screening->first_bytes);
}

int screening_run(struct tenant *tenant, const struct destination *destination,
                  struct socket *client, const struct upstream *upstream)
{
    CLEANUP(screening_free)
    struct screening screening = {
        .inspection = {.client = client,
                       .upstream = upstream->socket,
                       .proxy_fields = upstream->proxy_fields,
                       .name = &destination->host,
                       .port = destination->port,
                       .grants = &tenant->grants,
                       .deny = deny,
                       .use = use,
                       .recording = tenant->recording,
                       .exposed = &tenant->exposed,
                       .skip = skip},
        .tenant = tenant,
        .is_web_port = destination->port == 80 || destination->port == 443,
    };
    /* At once, for the servers that speak first. */
    struct raw_relay relay;
    raw_relay_start(&relay, client, upstream->socket);

    enum outcome outcome = listen_to_client(&screening);
    if (upstream->proxy_fields && screening.first_bytes.length > 0 &&
        (outcome == OUTCOME_RELAY || outcome == OUTCOME_INSPECT_TLS))
        outcome = refuse(&screening, DENIAL_PROTOCOL,
                         "Through the host's proxy, port 80 carries only HTTP/1.");
    if (outcome == OUTCOME_RELAY && pass_on(&screening) == 0) {
        if (tenant->recording)
            skip(&screening.inspection, UNRECORDED_NOT_HTTP);
        buf_free(&screening.first_bytes);
        return raw_relay_finish(&relay);
    }
    if (raw_relay_stop(&relay) < 0 || outcome == OUTCOME_RELAY || outcome == OUTCOME_REFUSE)
        return -1;

    screening.inspection.early = buf_span(&screening.first_bytes);
    if (outcome == OUTCOME_INSPECT_TLS)
        inspect_tls(&screening.inspection);
    else
        inspect_plain(&screening.inspection);
    return 0;
}
