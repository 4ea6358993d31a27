#include "mcp-server/local.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/sandbox/checks.h"
#include "runtime/sandbox/gateway_link.h"

#define PROTOCOL_VERSION 1
#define HELLO_MAX_BYTES (4 * MIB)
#define HELLO_WAIT_MS 30000
#define FAREWELL_WAIT_MS 30000
#define CONNECTIONS_MAX 4096
/* So that no one user locks the others out. The operator has no such cap. */
#define OWNER_CONNECTIONS_MAX 512
#define ACCEPT_RETRY_MS 100

struct listener {
    uv_poll_t watch;
    struct server *server;
    int fd;
    struct list connections;
    size_t connection_count;
    struct fiber_queue readable;
};

struct connection {
    struct local_client client;
    struct listener *listener;
    struct list link;
    char owner[SANDBOX_OWNER_MAX + 1];
    int fd; /* the stream's */
    struct fiber_queue changed;
};

static void on_data(void *context, struct span data)
{
    struct connection *connection = context;
    struct buf *early = &connection->client.early;
    buf_append_span(early, data);
    if (early->failed || early->length > HELLO_MAX_BYTES || memchr(data.data, '\n', data.length)) {
        stream_pause(connection->client.stream, true);
        fiber_wake_all(&connection->changed);
    }
}

static void on_drained(void *context)
{
    fiber_wake_all(&((struct connection *)context)->changed);
}

static void on_end(void *context, bool broken UNUSED)
{
    ((struct connection *)context)->client.has_ended = true;
    on_drained(context);
}

static const struct stream_events events = {on_data, on_end, on_drained};

static void send_line(struct local_client *client, json_t *object)
{
    OWNED_JSON *owned = object;
    OWNED_BUF line = {0};
    json_append(&line, owned);
    buf_append_byte(&line, '\n');
    stream_write(client->stream, buf_span(&line));
}

void local_accept(struct local_client *client, json_t *members)
{
    json_t *answer = json_pack("{s:b}", "ok", true);
    json_object_update_new(answer, members);
    send_line(client, answer);
}

json_t *local_error(const struct err *err)
{
    return json_pack("{s:{s:s, s:o}}", "error", "code", err_code_name(err->code), "message",
                     json_from_bytes(span_of_string(err->message)));
}

static int serve_status(struct local_client *client, struct err *err UNUSED)
{
    static const char *const cgroup_names[] = {"none", "v1", "v2"};
    struct runtime *runtime = &client->server->runtime;
    const struct launcher_facts *facts = &runtime->facts;
    json_int_t count = 0;
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        count += strcmp(sandbox->owner, client->caller.owner) == 0;

    // clang-format off
    local_accept(client, json_pack("{s:s, s:s, s:s*, s:s, s:s, s:b, s:o, s:i, s:i, s:i, s:I, s:I, s:o}",
        "version", PADDOCK_VERSION,
        "mode", facts->rootless ? "rootless" : "system",
        "storage", facts->blocker[0] ? NULL : facts->btrfs ? "btrfs" : "folders",
        "cgroups", cgroup_names[facts->cgroup_version],
        "owner", client->caller.owner,
        "operator", client->caller.is_operator,
        "policy", json_from_bytes(span_of_string(client->caller.policy.name)),
        "launcher_pid", (int)facts->pid,
        "daemon_pid", getpid(),
        "gateway_pid", gateway_link_pid(runtime->gateway),
        "sandboxes", count,
        "spares", (json_int_t)runtime->spare_count,
        "checks", checks_of_host(runtime)));
    // clang-format on
    return 0;
}

static int serve_reload(struct local_client *client, struct err *err)
{
    if (!client->caller.is_operator)
        return err_set(err, ERR_DENIED, "Only the operator can change policies. Run it with sudo.");

    CLEANUP(config_free) struct config config = {0};
    if (config_from_json(json_object_get(client->hello, "config"), &config, err) < 0 ||
        runtime_reload(&client->server->runtime, &config, err) < 0)
        return -1;
    local_accept(client, NULL);
    return 0;
}

static int serve_shutdown(struct local_client *client, struct err *err)
{
    if (!client->caller.is_operator)
        return err_set(err, ERR_DENIED,
                       "Only the operator can shut Paddock down. Run: sudo paddock shutdown");
    if (server_shut_down(client->server, err) < 0)
        return -1;
    local_accept(client,
                 json_pack("{s:i}", "launcher_pid", (int)client->server->runtime.facts.pid));
    return 0;
}

static const struct {
    const char *name;
    int (*serve)(struct local_client *client, struct err *err);
} services[] = {
    {"mcp", local_serve_mcp}, {"process", local_serve_process}, {"status", serve_status},
    {"reload", serve_reload}, {"shutdown", serve_shutdown},
};

static int read_hello(struct connection *connection, struct err *err)
{
    struct local_client *client = &connection->client;
    int64_t deadline_ms = clock_monotonic_ms() + HELLO_WAIT_MS;
    const uint8_t *newline;
    while (!(newline = memchr(buf_string(&client->early), '\n', client->early.length)))
        if (client->has_ended || client->early.failed || client->early.length > HELLO_MAX_BYTES ||
            !fiber_wait(&connection->changed, deadline_ms))
            return err_set(err, ERR_INVALID_ARGUMENT, "The first line must say what to open.");

    size_t length = (size_t)(newline - client->early.data);
    if (json_parse(span_of(client->early.data, length), &client->hello, err) < 0)
        return err_wrap(err, "The first line is not valid JSON");
    buf_consume(&client->early, length + 1);

    if (json_get_integer(client->hello, "version") != PROTOCOL_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "This daemon (Paddock %s) wants a first line with \"version\": %d. For MCP, "
                       "run `paddock mcp`.",
                       PADDOCK_VERSION, PROTOCOL_VERSION);
    return 0;
}

static int admit(struct connection *connection, struct err *err)
{
    struct caller *caller = &connection->client.caller;
    if (caller_identify(caller, &connection->client.server->runtime, connection->fd, err) < 0)
        return -1;

    size_t count = 0;
    list_for_each(struct connection, other, &connection->listener->connections, link)
        count += strcmp(other->owner, caller->owner) == 0;
    if (count >= OWNER_CONNECTIONS_MAX && !caller->is_operator)
        return err_set(err, ERR_LIMIT, "You have %d connections open. Close some.",
                       OWNER_CONNECTIONS_MAX);
    memcpy(connection->owner, caller->owner, sizeof(connection->owner));
    return 0;
}

static int serve(struct connection *connection, struct err *err)
{
    struct local_client *client = &connection->client;
    const struct runtime *runtime = &client->server->runtime;
    if (admit(connection, err) < 0 || read_hello(connection, err) < 0)
        return -1;

    const char *policy = json_get_string(client->hello, "policy");
    const json_t *text = json_object_get(client->hello, "policy_text");
    if ((policy || text) &&
        caller_choose_policy(&client->caller, runtime, policy ?: "custom", text, err) < 0)
        return -1;

    const char *name = json_get_string(client->hello, "open") ?: "";
    for (size_t i = 0; i < ARRAY_LENGTH(services); i++) {
        if (strcmp(name, services[i].name) != 0)
            continue;
        if (runtime->closing && services[i].serve != serve_shutdown)
            return err_set(err, ERR_UNAVAILABLE, "Paddock is shutting down.");
        return services[i].serve(client, err);
    }
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "\"open\" must be mcp, process, status, reload or shutdown.");
}

static void connection_main(void *context)
{
    OWNED struct connection *connection = context;
    struct local_client *client = &connection->client;
    struct err err;
    if (stream_new(connection->fd, &events, connection, &client->stream, &err) == 0) {
        if (serve(connection, &err) < 0)
            send_line(client, local_error(&err));

        stream_set_events(client->stream, &events, connection);
        stream_pause(client->stream, true);
        int64_t deadline_ms = clock_monotonic_ms() + FAREWELL_WAIT_MS;
        while (stream_queued_bytes(client->stream) > 0 &&
               fiber_wait(&connection->changed, deadline_ms))
            continue;
    }

    stream_free(client->stream);
    caller_free(&client->caller);
    json_decref(client->hello);
    buf_free(&client->early);
    list_remove(&connection->link);
    connection->listener->connection_count--;
}

static int accept_one(struct listener *listener, struct err *err)
{
    if (listener->connection_count >= CONNECTIONS_MAX)
        return err_set(err, ERR_LIMIT, "there are %d already", CONNECTIONS_MAX);
    OWNED_FD fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED ? 0 : err_from_errno(err, "accept");

    OWNED struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return err_no_memory(err);
    *connection =
        (struct connection){.client.server = listener->server, .listener = listener, .fd = fd};
    fiber_queue_init(&connection->changed);
    if (fiber_start(connection_main, connection, NULL, err) < 0)
        return -1;

    list_append(&listener->connections, &TAKE(connection)->link);
    fd_take(&fd);
    listener->connection_count++;
    return 0;
}

static void on_readable(uv_poll_t *watch, int status UNUSED, int ready UNUSED)
{
    fiber_wake_all(&CONTAINER_OF(watch, struct listener, watch)->readable);
}

static void listener_main(void *context)
{
    struct listener *listener = context;
    for (bool failing = false;;) {
        struct err err;
        uv_poll_start(&listener->watch, UV_READABLE, on_readable);
        fiber_wait(&listener->readable, FIBER_FOREVER);
        bool failed = accept_one(listener, &err) < 0;
        if (failed && !failing)
            log_line("take a connection: %s", err.message);
        failing = failed;

        /* Clients wait in the socket's queue until there is room again. */
        if (failed) {
            uv_poll_stop(&listener->watch);
            fiber_sleep(ACCEPT_RETRY_MS);
        }
    }
}

int local_listen(struct server *server, int listen_fd, struct err *err)
{
    static struct listener listener;
    listener = (struct listener){.server = server, .fd = listen_fd};
    list_init(&listener.connections);
    fiber_queue_init(&listener.readable);
    int result = uv_poll_init(uv_default_loop(), &listener.watch, listen_fd);
    if (result < 0)
        return err_set(err, ERR_INTERNAL, "watch the socket: %s", uv_strerror(result));
    return fiber_start(listener_main, &listener, NULL, err);
}
