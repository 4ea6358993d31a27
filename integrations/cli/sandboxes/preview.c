/* paddock preview */
#include <inttypes.h>
#include <poll.h>

#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/sandboxes/session.h"
#include "integrations/cli/sandboxes/settings.h"
#include "runtime/base/clock.h"

#define PORT_MAX 65535
#define LISTEN_WAIT_MS 10000
#define LISTEN_POLL_MS 100

static void append_ports(struct buf *out, const json_t *ports)
{
    for (size_t i = 0; i < json_array_size(ports); i++)
        buf_printf(out, "%s%lld",
                   i > 0 ? ", " : "In use: ", json_integer_value(json_array_get(ports, i)));
    buf_append_string(out, json_array_size(ports) > 0 ? "." : "No port is in use.");
}

static bool may_listen_soon(const json_t *info)
{
    if (!json_member_is(info, "state", "started") ||
        json_array_size(json_object_get(info, "ports")) > 0)
        return false;
    size_t index;
    const json_t *process;
    json_array_foreach(json_object_get(info, "processes"), index, process)
        if (json_member_is(process, "status", "running"))
            return true;
    return false;
}

/* A server that `exec -d` has just started doesn't listen yet. */
static int await_ports(struct session *session, json_t **out_info, struct err *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + LISTEN_WAIT_MS;
    for (;;) {
        OWNED_JSON *info = NULL;
        if (session_info(session, session->arguments->operands[0], &info, err) < 0)
            return -1;
        if (!may_listen_soon(info) || clock_monotonic_ms() >= deadline_ms) {
            *out_info = TAKE(info);
            return 0;
        }
        poll(NULL, 0, LISTEN_POLL_MS);
    }
}

static int choose_port(struct session *session, uint64_t *out_port, struct err *err)
{
    const char *const *operands = session->arguments->operands;
    OWNED_JSON *info = NULL;
    if (operands[1]) {
        if (text_parse_u64(operands[1], out_port) < 0 || *out_port == 0 || *out_port > PORT_MAX)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "A port is a number from 1 to %d, not \"%s\".", PORT_MAX, operands[1]);
        return arguments_has(session->arguments, "revoke") ? 0 : await_ports(session, &info, err);
    }

    if (await_ports(session, &info, err) < 0)
        return -1;
    const json_t *ports = json_object_get(info, "ports");
    if (json_array_size(ports) == 1) {
        *out_port = (uint64_t)json_integer_value(json_array_get(ports, 0));
        return 0;
    }
    OWNED_BUF used = {0};
    append_ports(&used, ports);
    return err_set(err, ERR_INVALID_ARGUMENT, "Name the port: paddock preview %s PORT\n%s",
                   operands[0], buf_string(&used));
}

static int run(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    uint64_t port;
    if (choose_port(&session, &port, err) < 0)
        return -1;

    bool revokes = arguments_has(arguments, "revoke");
    OWNED_JSON *link = NULL;
    OWNED_JSON *request =
        json_pack("{so sI so*}", "sandbox", json_from_bytes(span_of_string(arguments->operands[0])),
                  "port", (json_int_t)port, "revoke", revokes ? json_true() : NULL);
    if (settings_add(arguments, "path", SETTING_TEXT, request, "path", err) < 0 ||
        settings_add(arguments, "expires", SETTING_MINUTES, request, "expires_minutes", err) < 0 ||
        session_call(&session, "preview_link", TAKE(request), &link, err) < 0)
        return -1;
    if (arguments_has(arguments, "json"))
        return print_json(link, err);
    if (revokes) {
        int64_t count = json_get_integer(link, "revoked");
        print_plain("Revoked %" PRId64 " link%s.", count, count == 1 ? "" : "s");
        return 0;
    }

    if (!json_get_bool(link, "listening")) {
        OWNED_BUF used = {0};
        append_ports(&used, json_object_get(link, "ports"));
        print_error("Nothing listens on port %" PRIu64 " yet. %s", port, buf_string(&used));
    }
    print_plain("%s", json_get_string(link, "url") ?: "");
    return 0;
}

static const struct flag flags[] = {
    {"path", 0, "PATH", "The page to open. Default: /"},
    {"expires", 0, "TIME", "How long the link works, up to 30d. Default: 8h"},
    {"revoke", 0, NULL, "End all links to that port instead"},
    SESSION_JSON_FLAG,
    SESSION_FLAGS,
    {0},
};

const struct command preview_command = {
    .name = "preview",
    .operands = "SANDBOX [PORT]",
    .summary = "Print a link to a server in a sandbox",
    .details = "PORT may be left out if only one is in use. Anyone who has the link can open it.",
    .syntax = {.flags = flags, .operands_min = 1, .operands_max = 2},
    .sandboxes = SANDBOX_FIRST,
    .run = run,
};
