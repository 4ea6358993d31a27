/* paddock mcp: the bridge between an MCP client on stdio and the daemon. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/outlet.h"
#include "integrations/cli/print.h"
#include "integrations/cli/relay.h"
#include "integrations/cli/workspace/sidecar_flags.h"
#include "runtime/json/lines.h"

#define READ_BYTES (64 * KIB)

/*
 * How much may wait in each direction before we stop reading. It is large because a client may
 * write all its requests before it reads a reply.
 */
#define BACKLOG_MAX (64 * MIB)

struct bridge {
    struct relay relay;
    struct sidecar sidecar;
    struct json_lines lines;
    struct outlet outlet;
    size_t written; /* of the relay's output */
    bool input_ended;
    bool output_closed;
};

static void bridge_free(struct bridge *bridge)
{
    sidecar_free(&bridge->sidecar);
    relay_free(&bridge->relay);
    json_lines_free(&bridge->lines);
}

static size_t unwritten(const struct bridge *bridge)
{
    return bridge->relay.output.length - bridge->written;
}

static void refuse_long_line(struct bridge *bridge)
{
    char message[128];
    snprintf(message, sizeof(message),
             "The message is over the limit of %d MiB. Send large content in several parts.",
             (int)(JSON_MESSAGE_MAX / MIB));
    OWNED_JSON *id = json_scan_id(&bridge->lines.scan);
    relay_reply_error(&bridge->relay, id, JSONRPC_INVALID_REQUEST, message);
}

static int read_input(struct bridge *bridge, struct err *err)
{
    static uint8_t chunk[READ_BYTES];
    ssize_t length = read(STDIN_FILENO, chunk, sizeof(chunk));
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;

    bridge->input_ended = length <= 0;
    struct span input = length > 0 ? span_of(chunk, (size_t)length) : span_of_string("\n");
    while (input.length > 0) {
        enum json_line line = json_lines_feed(&bridge->lines, &input);
        if (line == JSON_LINE_TOO_LONG)
            refuse_long_line(bridge);
        if (line == JSON_LINE_READY &&
            relay_send(&bridge->relay, buf_span(&bridge->lines.line), err) < 0)
            return -1;
    }
    return 0;
}

static int write_output(struct bridge *bridge, struct err *err)
{
    struct buf *output = &bridge->relay.output;
    if (unwritten(bridge) == 0)
        return 0;

    ssize_t length =
        outlet_write(&bridge->outlet, span_slice(buf_span(output), bridge->written, SIZE_MAX));
    if (length < 0) {
        bridge->output_closed = errno == EPIPE || errno == ECONNRESET;
        return bridge->output_closed ? 0 : err_from_errno(err, "write to stdout");
    }

    /* Moving the rest after every write would take quadratic time. */
    bridge->written += (size_t)length;
    if (bridge->written >= unwritten(bridge)) {
        buf_consume(output, bridge->written);
        bridge->written = 0;
    }
    return 0;
}

static bool is_finished(const struct bridge *bridge)
{
    return bridge->output_closed ||
           (bridge->input_ended && relay_is_idle(&bridge->relay) && unwritten(bridge) == 0);
}

static int bridge_run(struct bridge *bridge, struct err *err)
{
    enum {
        INPUT,
        OUTPUT,
        DAEMON,
        SIDECAR
    };
    while (!is_finished(bridge)) {
        struct pollfd fds[] = {
            [INPUT] = {.fd = STDIN_FILENO, .events = POLLIN},
            [OUTPUT] = {.fd = bridge->outlet.fd, .events = unwritten(bridge) > 0 ? POLLOUT : 0},
            [DAEMON] = relay_poll(&bridge->relay),
            [SIDECAR] = sidecar_poll(&bridge->sidecar),
        };
        bool output_is_full = unwritten(bridge) > BACKLOG_MAX;
        if (output_is_full)
            fds[DAEMON].fd = -1;
        if (output_is_full || bridge->input_ended || bridge->relay.outbox.held_bytes > BACKLOG_MAX)
            fds[INPUT].fd = -1;

        if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LENGTH(fds), -1)) < 0)
            return err_from_errno(err, "poll");
        if (fds[OUTPUT].revents & ~POLLOUT)
            return 0;
        if ((fds[INPUT].revents && read_input(bridge, err) < 0) ||
            relay_step(&bridge->relay, fds[DAEMON].revents, err) < 0 ||
            sidecar_step(&bridge->sidecar, &bridge->relay, fds[SIDECAR].revents, err) < 0 ||
            write_output(bridge, err) < 0)
            return -1;
    }
    return 0;
}

static int run(const struct arguments *arguments, struct err *err)
{
    struct daemon daemon;
    OWNED_JSON *hello = NULL;
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0 ||
        daemon_mcp_hello(arguments, &hello, err) < 0)
        return -1;

    CLEANUP(sidecar_flags_free) struct sidecar_flags workspace = {0};
    if (sidecar_flags_read(&workspace, arguments_value(arguments, "workspace"), arguments, &daemon,
                           hello, err) < 0)
        return -1;

    CLEANUP(bridge_free)
    struct bridge bridge = {.lines.max_bytes = JSON_MESSAGE_MAX,
                            .sidecar = {.options = &workspace.options, .fd = -1}};
    bridge.outlet = outlet_open(STDOUT_FILENO);
    relay_init(&bridge.relay, &daemon, hello);

    /*
     * Without a usable workspace or a daemon we stay: clients show the errors that we answer with,
     * but seldom stderr.
     */
    bool is_refused = workspace.options.folder && sidecar_flags_check(&workspace, err) < 0;
    if (is_refused)
        print_error("%s", err->message);
    else if (workspace.options.folder && sidecar_start(&bridge.sidecar, err) < 0)
        return -1;
    if (relay_connect(&bridge.relay, err) < 0) {
        if (bridge.relay.connection.refused)
            return -1;
        print_error("%s", err->message);
    }
    if (bridge_run(&bridge, err) < 0)
        return -1;
    return is_refused ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const struct flag flags[] = {
    {"policy", 0, "NAME|FILE",
     "Work under this policy. A file's name has a / or ends in .json. For anyone but the operator "
     "it can only narrow their own"},
    {"tools", 0, "core|all", "Which tools to offer. Default: all"},
    {"workspace", 0, "DIR",
     "Give sandboxes a copy of this project, and pull your edits in before each call"},
    {"include", 0, "GLOB", "Copy these files too, although git ignores them. May be repeated"},
    {"toolchain", 0, "DIR|none",
     "Offer this folder read-only, with its bin on the PATH. May be repeated. With none, those of "
     "nvm, pyenv, rustup and the like are not looked for"},
    {"allow-apply", 0, NULL, "Let the agent write its changes to the project, by workspace_apply"},
    DAEMON_URL_FLAG,
    {0},
};

const struct command mcp_command = {
    .name = "mcp",
    .summary = "Serve MCP on stdin and stdout",
    .details = "This is the command for an MCP client's config. It starts the daemon if none runs, "
               "and calls carry on if the daemon restarts, or the connection to a remote one is "
               "lost for a moment.",
    .syntax = {.flags = flags, .repeatable = FLAG_NAMES("include", "toolchain")},
    .run = run,
};
