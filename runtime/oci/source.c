#include "runtime/oci/source.h"

#include <errno.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/loop/socket.h"
#include "runtime/puller/protocol.h"
#include "runtime/sandbox/standing.h"

/* It has shorter limits of its own, but is silent while it waits for a registry. */
#define SILENCE_MAX_MS 900000
#define ANSWER_WAIT_MS 30000
#define REPORT_MAX_BYTES 4096
#define FETCHES_MAX 8

struct oci_source {
    struct socket *socket;
    oci_layer_fetch *fetch_layer; /* in its place */
    void *context;
    bool is_archive;
    json_t *described; /* which `manifest` borrows from */
    struct oci_manifest manifest;
    bool is_rebased;
    size_t base_count;      /* the layers that then stand for the puller's first */
    struct fiber_lock lock; /* of `socket`, between a FETCH and its answer */
    bool is_out_of_step;
    size_t fetch_count;
    struct fiber_queue fetch_ended;
};

void oci_source_close(struct oci_source **place)
{
    OWNED struct oci_source *source = TAKE(*place);
    if (!source)
        return;
    socket_close(&source->socket);
    json_decref(source->described);
}

static int cancelled(struct err *err)
{
    return err_set(err, ERR_CONFLICT, "Nobody waits for the image any more.");
}

static int explain_errno(struct err *err)
{
    if (errno == ECANCELED)
        return cancelled(err);
    if (errno == ETIMEDOUT)
        return err_set(err, ERR_UNAVAILABLE, PULLER_PROGRAM " doesn't answer. Try again.");
    return err_from_errno(err, "talk to " PULLER_PROGRAM);
}

static int garbled(struct err *err)
{
    return err_set(err, ERR_INTERNAL, PULLER_PROGRAM " gave a malformed answer.");
}

/* Returns the packet's kind, and leaves its body in `body`. `out_fd` is optional. */
static int receive(struct socket *socket, size_t max_bytes, struct buf *body, int *out_fd,
                   struct err *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + SILENCE_MAX_MS;
    buf_truncate(body, 0);
    uint8_t *room = buf_reserve(body, max_bytes);
    if (!room)
        return err_no_memory(err);

    ssize_t length = socket_receive_packet(socket, room, max_bytes, out_fd, deadline_ms);
    if (length < 0)
        return explain_errno(err);
    if (length == 0)
        return err_set(err, ERR_UNAVAILABLE, PULLER_PROGRAM " ended without an answer. Try again.");

    int kind = room[0];
    buf_commit(body, (size_t)length);
    buf_consume(body, 1);
    struct wire wire = wire_of(buf_span(body));
    return kind == PULLER_ERROR ? wire_get_printable_err(&wire, err) : kind;
}

static int send_packet(struct oci_source *source, enum puller_packet kind, struct span body, int fd,
                       int64_t deadline_ms, struct err *err)
{
    OWNED_BUF packet = {0};
    wire_put_u8(&packet, (uint8_t)kind);
    buf_append_span(&packet, body);
    if (packet.failed)
        return err_no_memory(err);
    if (packet.length > PULLER_PACKET_MAX)
        return err_set(err, ERR_LIMIT, "The credentials, or the policy's hosts, are too large.");

    if (socket_send_packet(source->socket, buf_span(&packet), fd, deadline_ms) == 0)
        return 0;
    if (errno != EPIPE && errno != ECONNRESET)
        return explain_errno(err);
    /* It has said why it listens no more. */
    return receive(source->socket, REPORT_MAX_BYTES, &packet, NULL, err) < 0 ? -1 : garbled(err);
}

static int open_source(struct runtime *runtime, enum puller_packet kind, const struct buf *request,
                       struct oci_source **out_source, struct err *err)
{
    OWNED_OCI_SOURCE *source = calloc(1, sizeof(*source));
    if (!source || request->failed)
        return err_no_memory(err);
    source->is_archive = kind == PULLER_ARCHIVE;
    fiber_lock_init(&source->lock);
    fiber_queue_init(&source->fetch_ended);

    int fd;
    if (launcher_call(runtime->launcher, &(struct launcher_request){.op = LAUNCHER_PULLER}, NULL,
                      &fd, err) < 0 ||
        socket_adopt(fd, &source->socket, err) < 0 ||
        send_packet(source, kind, buf_span(request), -1, clock_monotonic_ms() + ANSWER_WAIT_MS,
                    err) < 0)
        return -1;
    *out_source = TAKE(source);
    return 0;
}

int oci_source_check(const struct runtime *runtime, const struct policy *policy,
                     const json_t *standing, const struct oci_reference *reference, struct err *err)
{
    if (policy_grants_image(policy, reference))
        return 0;

    OWNED_BUF command = {0};
    OWNED_BUF fix = {0};
    buf_printf(&command, "allow --image %s", oci_pattern_of(reference).text);
    if (policy_grants_image(&(struct policy){.images = policy->operator_images}, reference))
        buf_append_string(&fix, "It is --policy that leaves it out of \"images\".");
    else
        standing_explain_fix(&fix, &runtime->config, standing, buf_string(&command));
    return err_set(err, ERR_DENIED, "Pulling %s is not allowed by policy \"%s\". %s",
                   oci_reference_format(reference).text, policy->name, buf_string(&fix));
}

/*
 * The hosts that may have a private address. A registry that only a wildcard grants is a
 * stranger's, and gets to point at none of them.
 */
static json_t *private_hosts(const struct policy *policy, const struct oci_registry *pulled_from)
{
    OWNED_JSON *hosts = json_keys(json_object_get(policy->network, "hosts"));
    for (size_t i = 0; i < json_array_size(policy->operator_images); i++) {
        struct oci_registry named;
        if (oci_pattern_find_registry(json_string_value(json_array_get(policy->operator_images, i)),
                                      &named) &&
            json_array_append_new(hosts, json_string(named.text)) < 0)
            return NULL;
    }
    OWNED_JSON *registry = json_string(pulled_from->text);
    return json_find_element(hosts, registry) >= 0 ? TAKE(hosts) : json_array();
}

int oci_source_open_registry(struct runtime *runtime, const struct policy *policy,
                             const json_t *standing, const char *reference,
                             const json_t *credentials, struct oci_source **out_source,
                             struct err *err)
{
    struct oci_reference parsed;
    if (oci_reference_parse(reference, &parsed, err) < 0 ||
        oci_source_check(runtime, policy, standing, &parsed, err) < 0)
        return -1;

    // clang-format off
    OWNED_JSON *request = json_pack("{s:s, s:O*, s:o, s:O*, s:O*}",
        "reference", reference,
        "credentials", credentials,
        "private", private_hosts(policy, &parsed.registry),
        "pins", json_object_get(policy->network, "hosts"),
        "plain", json_object_get(runtime->config.document, "plain_http_registries"));
    // clang-format on
    if (!request)
        return err_no_memory(err);
    OWNED_BUF text = {0};
    json_append(&text, request);
    return open_source(runtime, PULLER_REGISTRY, &text, out_source, err);
}

int oci_source_open_archive(struct runtime *runtime, uint64_t max_bytes,
                            struct oci_source **out_source, struct err *err)
{
    OWNED_BUF request = {0};
    wire_put_u64(&request, max_bytes);
    return open_source(runtime, PULLER_ARCHIVE, &request, out_source, err);
}

int oci_source_open_layer(json_t *manifest, oci_layer_fetch *fetch, void *context,
                          struct oci_source **out_source, struct err *err)
{
    OWNED_OCI_SOURCE *source = calloc(1, sizeof(*source));
    if (!source)
        return err_no_memory(err);
    if (oci_manifest_from_json(manifest, &source->manifest) < 0)
        return err_set(err, ERR_INTERNAL, "The image's description is damaged.");
    source->described = json_incref(manifest);
    source->fetch_layer = fetch;
    source->context = context;
    *out_source = TAKE(source);
    return 0;
}

bool oci_source_knows_diff_ids(const struct oci_source *source)
{
    return !source->fetch_layer;
}

int oci_source_write(struct oci_source *source, struct span bytes, int64_t deadline_ms,
                     struct err *err)
{
    size_t size = PULLER_PACKET_MAX - 1;
    for (size_t at = 0; at < bytes.length; at += size)
        if (send_packet(source, PULLER_DATA, span_slice(bytes, at, size), -1, deadline_ms, err) < 0)
            return -1;
    return 0;
}

static int read_manifest(struct oci_source *source, struct err *err)
{
    OWNED_BUF body = {0};
    OWNED_JSON *described = NULL;
    if (source->is_archive && send_packet(source, PULLER_END, span_of("", 0), -1,
                                          clock_monotonic_ms() + SILENCE_MAX_MS, err) < 0)
        return -1;
    int kind = receive(source->socket, PULLER_PACKET_MAX, &body, NULL, err);
    if (kind < 0)
        return -1;
    if (kind != PULLER_MANIFEST || json_parse(buf_span(&body), &described, err) < 0 ||
        oci_manifest_from_json(described, &source->manifest) < 0)
        return garbled(err);
    source->described = TAKE(described);
    return 0;
}

int oci_source_resolve(struct oci_source *source, const struct oci_manifest **out_manifest,
                       struct err *err)
{
    if (!source->described && read_manifest(source, err) < 0)
        return -1;
    *out_manifest = &source->manifest;
    return 0;
}

int oci_source_replace_lowest(struct oci_source *source, const struct oci_layer *layers,
                              size_t count, struct err *err)
{
    struct oci_manifest *manifest = &source->manifest;
    size_t kept = manifest->layer_count - 1;
    if (kept + count > OCI_LAYERS_MAX)
        return err_set(err, ERR_LIMIT,
                       "With its base, the image has more than %d layers. Join some of its steps.",
                       OCI_LAYERS_MAX);
    memmove(manifest->layers + count, manifest->layers + 1, kept * sizeof(*layers));
    memcpy(manifest->layers, layers, count * sizeof(*layers));
    manifest->layer_count = kept + count;
    source->is_rebased = true;
    source->base_count = count;
    return 0;
}

/* Takes `fd`. */
static int open_channel(struct oci_source *source, size_t layer, int fd,
                        struct socket **out_channel, struct err *err)
{
    OWNED_FD owned_fd = fd;
    OWNED_FD channel_fd = -1;
    OWNED_BUF body = {0};
    if (layer < source->base_count)
        return err_set(err, ERR_CONFLICT, "The base image is no longer yours. Try again.");
    wire_put_u32(&body, (uint32_t)(layer - source->base_count + source->is_rebased));

    fiber_lock(&source->lock, FIBER_FOREVER);
    int64_t deadline_ms = clock_monotonic_ms() + ANSWER_WAIT_MS;
    int kind = -1;
    if (source->is_out_of_step)
        err_record(err, ERR_UNAVAILABLE, PULLER_PROGRAM " has failed at another layer. Try again.");
    else if (send_packet(source, PULLER_FETCH, buf_span(&body), fd, deadline_ms, err) == 0)
        kind = receive(source->socket, REPORT_MAX_BYTES, &body, &channel_fd, err);
    /* An answer that came later would be taken for that of the next layer. */
    source->is_out_of_step |= kind < 0;
    fiber_unlock(&source->lock);

    if (kind < 0)
        return -1;
    return kind == PULLER_END && channel_fd >= 0
               ? socket_adopt(fd_take(&channel_fd), out_channel, err)
               : garbled(err);
}

static int fetch(struct oci_source *source, size_t layer, int fd, const struct progress *progress,
                 struct err *err)
{
    OWNED_SOCKET *channel = NULL;
    if (open_channel(source, layer, fd, &channel, err) < 0)
        return -1;

    uint64_t size_bytes = source->manifest.layers[layer].size_bytes;
    for (OWNED_BUF body = {0};;) {
        int kind = receive(channel, REPORT_MAX_BYTES, &body, NULL, err);
        if (kind != PULLER_PROGRESS && kind != PULLER_END)
            return kind < 0 ? -1 : garbled(err);
        struct wire wire = wire_of(buf_span(&body));
        uint64_t done_bytes = kind == PULLER_END ? size_bytes : wire_get_u64(&wire);
        progress_report(progress, "Reading a layer", MIN(done_bytes, size_bytes), size_bytes);
        if (kind == PULLER_END)
            return 0;
    }
}

int oci_source_fetch(struct oci_source *source, size_t layer, int fd,
                     const struct progress *progress, struct err *err)
{
    if (source->fetch_layer)
        return source->fetch_layer(source->context, fd, err);
    OWNED_FD owned_fd = fd;
    while (source->fetch_count >= FETCHES_MAX && !fiber_is_cancelled())
        fiber_wait_cancellable(&source->fetch_ended, FIBER_FOREVER);
    if (fiber_is_cancelled())
        return cancelled(err);

    source->fetch_count++;
    int result = fetch(source, layer, fd_take(&owned_fd), progress, err);
    source->fetch_count--;
    fiber_wake_all(&source->fetch_ended);
    return result;
}
