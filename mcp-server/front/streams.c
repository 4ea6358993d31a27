#include "mcp-server/front/streams.h"

#include <sys/socket.h>

#include "mcp-server/access/credentials.h"
#include "mcp-server/front/poll.h"
#include "mcp-server/front/pump.h"
#include "mcp-server/front/whereabouts.h"
#include "runtime/base/fd.h"

static enum attempt attempt(struct errand *errand, struct runner *runner, json_t *terms,
                            json_t **out_note, struct err *err)
{
    struct opening *opening = CONTAINER_OF(errand, struct opening, errand);
    opening_free(opening);
    if (line_open(runner, errand->client->pass->credential, &opening->line, err) < 0)
        return err->code == ERR_UNAVAILABLE ? ATTEMPT_UNSENT : ATTEMPT_REFUSED;

    OWNED_JSON *hello = json_copy(errand->client->hello);
    json_object_set(hello, "front", terms);
    if (line_say_hello(opening->line, hello, &opening->answer, err) < 0)
        return ATTEMPT_LOST;
    *out_note = json_incref(json_object_get(opening->answer, "front"));
    json_object_del(opening->answer, "front");
    return ATTEMPT_ANSWERED;
}

int opening_run(struct opening *opening, struct err *err)
{
    opening->errand.attempt = attempt;
    return errand_run(&opening->errand, err);
}

void opening_free(struct opening *opening)
{
    line_close(&opening->line);
    json_decref(TAKE(opening->answer));
}

/* As one daemon chooses among a project's sandboxes: the default one, or the only one. */
static int find_project(const struct client *client, struct runner **out_runner, struct err *err)
{
    OWNED_POLL poll = {0};
    if (poll_start(&poll,
                   json_pack("{s:s, s:O, s:O}", "ask", "project", "credential",
                             client->pass->credential, "hello", client->hello),
                   err) < 0)
        return -1;

    OWNED_BUF names = {0};
    struct runner *only = NULL;
    size_t count = 0;
    for (struct ballot *ballot; (ballot = poll_next(&poll, FIBER_FOREVER));) {
        if (json_get_bool(ballot->answer, "has")) {
            *out_runner = runner_hold(ballot->runner);
            return 0;
        }
        size_t index;
        const json_t *name;
        json_array_foreach(json_object_get(ballot->answer, "names"), index, name) {
            buf_printf(&names, "%s%s", count++ > 0 ? ", " : "", json_string_value(name) ?: "");
            only = ballot->runner;
        }
    }
    if (poll.unheard[0] != '\0')
        return err_set(err, ERR_UNAVAILABLE,
                       "The project's sandbox may be on runner %s, which is down. Try again, or "
                       "name one with --sandbox.",
                       poll.unheard);
    if (count > 1)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The project has several sandboxes. Name one with --sandbox: %s.",
                       buf_string(&names));
    *out_runner = runner_hold(only);
    return 0;
}

/* The operator's token for another's sandbox. If that owner has none, its own is meant. */
static int find_lent(const json_t *hello, const char *name, struct runner **out_runner,
                     struct err *err)
{
    const char *given = errand_name_in(hello, "owner") ?: "";
    OWNED_BUF owner = {0};
    buf_printf(&owner, "%s%s", strchr(given, ':') ? "" : CREDENTIAL_OWNER_PREFIX, given);
    return whereabouts_find(buf_string(&owner), name, false, out_runner, NULL, err) < 0 ? -1 : 0;
}

static bool opens(const struct client *client, const char *name)
{
    return json_member_is(client->hello, "open", name);
}

/* `out_runner` is for the errand to borrow. What isn't named here, any runner can serve. */
static int aim(struct errand *errand, struct runner **out_runner, struct err *err)
{
    const struct client *client = errand->client;
    const json_t *hello = client->hello;
    errand->aim = AIM_SANDBOX;
    errand->name = errand_name_in(hello, "locate") ?: errand_name_in(hello, "sandbox");
    if (opens(client, "process") && json_has(hello, "create")) {
        errand_aim_at_creation(errand, json_object_get(hello, "create"));
    } else if (opens(client, "process")) {
        errand->name = errand_name_in(json_object_get(hello, "exec"), "sandbox");
    } else if (opens(client, "console") && credential_is_console(client->pass->credential)) {
        *out_runner = runner_hold(client->pass->home);
    } else if (opens(client, "workspace") && !errand->name && !pass_is_bound(client->pass)) {
        errand->aim = AIM_ANY;
        if (find_project(client, out_runner, err) < 0)
            return -1;
    } else if (opens(client, "tokens") && errand->name &&
               json_get_bool(client->pass->greeting, "operator")) {
        if (find_lent(hello, errand->name, out_runner, err) < 0)
            return -1;
    } else if (!opens(client, "file") && !opens(client, "port") && !opens(client, "workspace")) {
        errand->aim = AIM_ANY;
        errand->name = errand_name_in(hello, "name");
    }
    if (*out_runner)
        errand->aim = AIM_RUNNER;
    errand->runner = *out_runner;
    return 0;
}

/* The edge expects a socket whose peer is the app. */
static int serve_preview(struct client *client, struct line *line, struct err *err)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) < 0)
        return err_from_errno(err, "connect the edge to the app");
    OWNED_FD own_fd = fds[0];
    OWNED_FD far_fd = fds[1];
    if (stream_pass(client->stream, span_of_string("{\"ok\":true}\n"), far_fd) < 0)
        return err_from_errno(err, "hand the connection to the edge");
    fd_close(&far_fd);
    stream_finish(client->stream);
    pump_socket(line, fd_take(&own_fd));
    return 0;
}

int client_serve_stream(struct client *client, struct err *err)
{
    /* Signing in or out ends the token that did it, and the client must still get its answer. */
    if (opens(client, "console"))
        client->holder.stream = NULL;

    OWNED_RUNNER *runner = NULL;
    OWNED_OPENING opening = {.errand.client = client};
    if (aim(&opening.errand, &runner, err) < 0 || opening_run(&opening, err) < 0)
        return -1;
    if (json_get_bool(opening.answer, "ok") && opens(client, "port") &&
        credential_is_link(client->pass->credential))
        return serve_preview(client, opening.line, err);

    hello_send(client->stream, json_incref(opening.answer));
    pump_stream(opening.line, client->stream, &client->early, client->has_ended);
    return 0;
}
