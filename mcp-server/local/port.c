/* Ports of a sandbox: a binary stream to one, and what the edge needs for a preview. */
#include "mcp-server/local/local.h"
#include "runtime/base/fd.h"
#include "runtime/sandbox/job.h"

#define QUEUED_BYTES_MAX (256 * KIB)

struct side {
    struct tunnel *tunnel;
    struct stream *stream;
    struct side *other;
    bool has_ended;
};

struct tunnel {
    struct sandbox *sandbox;
    struct side client;
    struct side server;
    struct fiber_queue changed;
};

static void on_drained(void *context)
{
    struct side *side = context;
    stream_pause(side->other->stream, false);
    fiber_wake_all(&side->tunnel->changed);
}

static void on_data(void *context, struct span data)
{
    struct side *side = context;
    watch_note_activity(side->tunnel->sandbox);
    stream_write(side->other->stream, data);
    stream_pause(side->stream, stream_queued_bytes(side->other->stream) > QUEUED_BYTES_MAX);
    fiber_wake_all(&side->tunnel->changed);
}

static void on_end(void *context, bool broken UNUSED)
{
    struct side *side = context;
    side->has_ended = true;
    fiber_wake_all(&side->tunnel->changed);
}

/*
 * The client's end of input is passed on, and the server's ends the stream. A websocket can't be
 * closed by half, and its client must learn that the server is done.
 */
static int carry(struct local_client *client, struct sandbox *sandbox, int fd, struct err *err)
{
    static const struct stream_events events = {on_data, on_end, on_drained};
    struct tunnel tunnel = {
        .sandbox = sandbox,
        .client = {&tunnel, client->stream, &tunnel.server, client->has_ended},
        .server = {&tunnel, NULL, &tunnel.client, false},
    };
    fiber_queue_init(&tunnel.changed);
    if (stream_new(fd, &events, &tunnel.server, &tunnel.server.stream, err) < 0)
        return -1;

    local_accept(client, json_pack("{s:s}", "sandbox", sandbox->id.text));
    stream_set_events(client->stream, &events, &tunnel.client);
    on_data(&tunnel.client, buf_span(&client->early));
    while (!tunnel.server.has_ended && !stream_is_broken(client->stream)) {
        if (tunnel.client.has_ended && stream_queued_bytes(tunnel.server.stream) == 0)
            stream_finish(tunnel.server.stream);
        fiber_wait(&tunnel.changed, FIBER_FOREVER);
    }
    stream_free(tunnel.server.stream);
    return 0;
}

static int refuse_silent_port(struct local_client *client, struct call *call, uint16_t port)
{
    struct err err;
    OWNED_BUF ports_text = {0};
    json_t *ports = call_listening_ports(call, &ports_text);
    err_set(&err, ERR_NOT_FOUND, "Nothing listens on port %u of sandbox \"%s\". %s%s", port,
            call->sandbox->name, buf_string(&ports_text),
            call->restarted ? " The sandbox was stopped, which ended its processes." : "");
    json_t *answer = local_error(&err);
    json_object_set_new(answer, "ports", ports);
    local_send(client, answer);
    return 0;
}

/* `out_fd` stays -1 if nothing listens. */
static int wake_and_dial(struct call *call, uint16_t port, int *out_fd, struct err *err)
{
    struct sandbox *sandbox = call->sandbox;
    watch_call_begin(sandbox);
    int result = call_wake_sandbox(call, err);
    if (result == 0 && job_dial(sandbox, port, out_fd, err) < 0 && err->code != ERR_NOT_FOUND)
        result = -1;
    watch_call_end(sandbox);
    return result;
}

static int check_preview(const struct local_client *client, struct err *err)
{
    const json_t *details = json_object_get(client->caller.credential, "details");
    if (!json_member_is(details, "kind", "preview"))
        return err_set(err, ERR_DENIED, "This is no preview link's token.");
    return 0;
}

int local_serve_port(struct local_client *client, struct err *err)
{
    const json_t *link = json_object_get(client->caller.credential, "details");
    int64_t port = json_get_integer(link ?: client->hello, "port");
    if (link && check_preview(client, err) < 0)
        return -1;
    if (port < 1 || port > UINT16_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"port\" must be a number from 1 to 65535.");

    CLEANUP(call_free) struct call call = {0};
    OWNED_FD fd = -1;
    if (local_find_sandbox(client, &call, err) < 0 ||
        wake_and_dial(&call, (uint16_t)port, &fd, err) < 0)
        return -1;
    if (fd < 0)
        return refuse_silent_port(client, &call, (uint16_t)port);
    if (!link || client->caller.is_relayed)
        return carry(client, call.sandbox, fd_take(&fd), err);
    if (stream_pass(client->stream, span_of_string("{\"ok\":true}\n"), fd) < 0)
        return err_from_errno(err, "hand the connection to the edge");
    return 0;
}

struct lease {
    struct sandbox *sandbox;
    bool has_ended;
};

static void on_lease_data(void *lease, struct span data UNUSED)
{
    watch_note_activity(((struct lease *)lease)->sandbox);
}

static void on_lease_end(void *context, bool broken UNUSED)
{
    struct lease *lease = context;
    lease->has_ended = true;
    fiber_wake_all(&lease->sandbox->changed);
}

int local_serve_preview(struct local_client *client, struct err *err)
{
    static const struct stream_events events = {.data = on_lease_data, .end = on_lease_end};
    CLEANUP(call_free) struct call call = {0};
    if (check_preview(client, err) < 0 || local_find_sandbox(client, &call, err) < 0)
        return -1;

    struct sandbox *sandbox = call.sandbox;
    struct lease lease = {sandbox, client->has_ended};
    local_accept(client, NULL);
    stream_set_events(client->stream, &events, &lease);
    stream_pause(client->stream, false);
    for (uint32_t naps = sandbox->naps; !lease.has_ended && !sandbox->deleted;
         naps = sandbox->naps) {
        fiber_wait(&sandbox->changed, FIBER_FOREVER);
        if (sandbox->naps != naps && stream_queued_bytes(client->stream) == 0)
            stream_write(client->stream, span_of_string("z"));
    }
    return 0;
}
