/* What the daemon says of itself, and the operator's requests to it. */
#include <unistd.h>

#include "mcp-server/access/followed.h"
#include "mcp-server/local/local.h"
#include "mcp-server/metrics.h"
#include "runtime/base/clock.h"
#include "runtime/pool/pool.h"
#include "runtime/sandbox/checks.h"
#include "runtime/sandbox/gateway_link.h"

#define HANG_UP_WAIT_MS 5000

static json_t *check_edge(const struct server *server, const char *url)
{
    const char *note = server->runtime.facts.edge_note;
    if (!server->has_edge)
        return json_pack("{s:s, s:s, s:s, s:o}", "name", "edge", "status", "warning", "detail",
                         "Nothing listens on the network, so there are no links and no remote "
                         "clients.",
                         "fix", json_from_bytes(span_of_string(note[0] ? note : "See the log.")));
    if ((server->site.has_tls || server->site.behind_proxy) && !server->site.has_public_url)
        return json_pack(
            "{s:s, s:s, s:o, s:s}", "name", "edge", "status", "warning", "detail",
            json_sprintf("Links start with %s, which clients may not reach or trust.", url), "fix",
            "Set \"public_url\" in config.json to the name that clients use, and restart Paddock.");
    return json_pack("{s:s, s:s, s:o}", "name", "edge", "status", "ok", "detail",
                     json_sprintf("Serves %s.%s%s", url, note[0] ? " " : "", note));
}

static void add_edge(json_t *status, const struct server *server)
{
    const struct site *site = &server->site;
    OWNED_BUF url = {0};
    if (server->has_edge) {
        bool is_v4 = address_is_v4(&site->address);
        json_t *listen =
            json_sprintf("%s%s%s:%u", is_v4 ? "" : "[", address_format(&site->address).text,
                         is_v4 ? "" : "]", site->port);
        site_origin_put(&url, &site->origin);
        json_object_update_new(status,
                               json_pack("{s:s, s:o}", "url", buf_string(&url), "listen", listen));
    }
    json_array_append_new(json_object_get(status, "checks"), check_edge(server, buf_string(&url)));
}

/* A remote client must not take them for its own host's. */
static json_t *pid_for(const struct local_client *client, pid_t pid)
{
    return client->caller.credential ? NULL : json_integer(pid);
}

int local_serve_status(struct local_client *client, struct err *err UNUSED)
{
    static const char *const cgroup_names[] = {"none", "v1", "v2"};
    struct runtime *runtime = &client->server->runtime;
    const struct launcher_facts *facts = &runtime->facts;
    json_t *checks = checks_of_host(runtime, &client->caller.policy);
    json_int_t count = 0;
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        count += strcmp(sandbox->owner, client->caller.owner) == 0;

    // clang-format off
    json_t *status = json_pack("{s:s, s:s, s:s*, s:s, s:s, s:b, s:o, s:o*, s:o*, s:o*, s:I, s:I, s:o}",
        "version", PADDOCK_VERSION,
        "mode", facts->rootless ? "rootless" : "system",
        "storage", facts->blocker[0] ? NULL : facts->btrfs ? "btrfs" : "folders",
        "cgroups", cgroup_names[facts->cgroup_version],
        "owner", client->caller.owner,
        "operator", client->caller.is_operator,
        "policy", json_from_bytes(span_of_string(client->caller.policy.name)),
        "launcher_pid", pid_for(client, (pid_t)facts->pid),
        "daemon_pid", pid_for(client, getpid()),
        "gateway_pid", pid_for(client, gateway_link_pid(runtime->gateway)),
        "sandboxes", count,
        "spares", (json_int_t)pool_count(runtime).spares,
        "checks", checks);
    // clang-format on
    add_edge(status, client->server);
    followed_add_checks(json_object_get(status, "checks"), client->server,
                        client->caller.is_operator);
    local_accept(client, status);
    return 0;
}

int local_serve_metrics(struct local_client *client, struct err *err)
{
    OWNED_BUF text = {0};
    metrics_put(&text, &client->server->runtime,
                client->caller.is_operator ? NULL : client->caller.owner);
    if (text.failed)
        return err_no_memory(err);
    local_accept(client, json_pack("{s:s}", "text", buf_string(&text)));
    return 0;
}

int local_serve_reload(struct local_client *client, struct err *err)
{
    if (client->caller.credential)
        return err_set(err, ERR_DENIED, "Policies are files on the server. Change them there.");

    if (followed_take(client->server, client->hello, err) < 0)
        return -1;
    local_accept(client, NULL);
    return 0;
}

struct hang_up {
    bool has_come;
    struct fiber_queue waiters;
};

static void ignore_data(void *context UNUSED, struct span data UNUSED)
{
}

static void on_end(void *context, bool broken UNUSED)
{
    struct hang_up *hang_up = context;
    hang_up->has_come = true;
    fiber_wake_all(&hang_up->waiters);
}

static void await_hang_up(struct local_client *client)
{
    static const struct stream_events events = {.data = ignore_data, .end = on_end};
    struct hang_up hang_up = {.has_come = client->has_ended};
    fiber_queue_init(&hang_up.waiters);
    stream_set_events(client->stream, &events, &hang_up);
    stream_pause(client->stream, false);
    if (!hang_up.has_come)
        fiber_wait(&hang_up.waiters, clock_monotonic_ms() + HANG_UP_WAIT_MS);
}

int local_serve_shutdown(struct local_client *client, struct err *err)
{
    pid_t launcher_pid = (pid_t)client->server->runtime.facts.pid;
    if (server_shut_down(client->server, err) < 0)
        local_send(client, local_error(err));
    else
        local_accept(client, json_pack("{s:o*}", "launcher_pid", pid_for(client, launcher_pid)));

    /* The edge is killed once we are gone, and has yet to pass the answer on. */
    if (client->caller.credential)
        await_hang_up(client);
    fiber_stop_loop();
    return 0;
}
