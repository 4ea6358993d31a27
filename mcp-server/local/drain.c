/* The operator drains this runner, undoes that, or forgets another runner. */
#include "mcp-server/local/local.h"
#include "runtime/base/clock.h"
#include "runtime/cluster/cluster.h"

#define TIMEOUT_DEFAULT_SECONDS 600
#define TIMEOUT_MAX_SECONDS 86400

int local_serve_drain(struct local_client *client, struct err *err)
{
    struct runtime *runtime = &client->server->runtime;
    const json_t *hello = client->hello;
    if (client->caller.credential)
        return err_set(err, ERR_DENIED, "Run `paddock drain` on the runner's own host.");
    if (!cluster_is_joined(runtime))
        return err_set(err, ERR_UNSUPPORTED,
                       "This Paddock is no runner: its config.json has no \"cluster\". To stop its "
                       "sandboxes and keep their files: paddock shutdown");

    int64_t seconds = json_has(hello, "timeout_seconds")
                          ? json_get_integer(hello, "timeout_seconds")
                          : TIMEOUT_DEFAULT_SECONDS;
    if (seconds < 1 || seconds > TIMEOUT_MAX_SECONDS)
        return err_set(err, ERR_INVALID_ARGUMENT, "The timeout must be from a second to a day.");

    json_t *report = NULL;
    if (json_has(hello, "forget")) {
        if (cluster_forget_runner(runtime, json_get_string(hello, "forget") ?: "", err) < 0)
            return -1;
    } else if (json_get_bool(hello, "undo")) {
        cluster_undo_drain(runtime);
    } else if (cluster_drain(runtime, clock_monotonic_ms() + seconds * 1000, &report, err) < 0) {
        return -1;
    }
    local_accept(client, report);
    return 0;
}
