#include "integrations/cli/tool.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "integrations/cli/meter.h"
#include "runtime/base/clock.h"
#include "runtime/json/lines.h"

/* The first revision that needs no handshake. */
#define MCP_REVISION "2026-07-28"
#define MCP_META "io.modelcontextprotocol/"
#define CANCEL_WAIT_MS 3000

static int signalled_fd = -1;
static volatile sig_atomic_t cancel_signal;

static void note_cancel(int number)
{
    int errnum = errno;
    cancel_signal = number;
    eventfd_write(signalled_fd, 1);
    errno = errnum;
}

int tool_catch_cancel(int *out_cancel_fd, struct err *err)
{
    signalled_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct sigaction action = {.sa_handler = note_cancel, .sa_flags = SA_RESETHAND};
    if (signalled_fd < 0 || sigaction(SIGINT, &action, NULL) < 0 ||
        sigaction(SIGTERM, &action, NULL) < 0)
        return err_from_errno(err, "catch Ctrl-C");
    *out_cancel_fd = signalled_fd;
    return 0;
}

void tool_die_if_cancelled(void)
{
    if (cancel_signal)
        raise(cancel_signal);
}

/* Takes over `message`. */
static int send_message(struct relay *relay, json_t *message, struct err *err)
{
    OWNED_JSON *owned = message;
    OWNED_BUF text = {0};
    if (message)
        json_append(&text, message);
    if (!message || text.failed)
        return err_no_memory(err);
    if (text.length > JSON_MESSAGE_MAX)
        return err_set(err, ERR_LIMIT, "The arguments are over the limit of %d MiB.",
                       (int)(JSON_MESSAGE_MAX / MIB));
    if (relay_send(relay, buf_span(&text), err) < 0)
        return -1;
    return relay_step(relay, 0, err);
}

static json_t *call_message(int id, const char *name, json_t *arguments, unsigned flags)
{
    bool shows_progress = (flags & TOOL_SHOW_PROGRESS) && meter_is_visible();
    json_t *meta = json_pack("{ss s{} s{ss ss} so* so*}", MCP_META "protocolVersion", MCP_REVISION,
                             MCP_META "clientCapabilities", MCP_META "clientInfo", "name",
                             "paddock", "version", PADDOCK_VERSION, "progressToken",
                             shows_progress ? json_integer(id) : NULL, "paddock/peek",
                             flags & TOOL_PEEK ? json_true() : NULL);
    return json_pack("{ss si ss s{so sO so}}", "jsonrpc", "2.0", "id", id, "method", "tools/call",
                     "params", "name", json_from_bytes(span_of_string(name)), "arguments",
                     arguments, "_meta", meta);
}

/* Stays until the daemon has heard of it, since a lost connection cancels nothing. */
static int cancel(struct relay *relay, int id, struct err *err)
{
    json_t *message = json_pack("{ss ss s{si}}", "jsonrpc", "2.0", "method",
                                "notifications/cancelled", "params", "requestId", id);
    if (send_message(relay, message, err) < 0)
        return -1;

    int64_t deadline_ms = clock_monotonic_ms() + CANCEL_WAIT_MS;
    while (!relay_is_idle(relay)) {
        struct pollfd daemon = relay_poll(relay);
        int left_ms = (int)MAX(deadline_ms - clock_monotonic_ms(), 0);
        if (TEMP_FAILURE_RETRY(poll(&daemon, 1, left_ms)) <= 0 ||
            relay_step(relay, daemon.revents, err) < 0)
            break;
    }
    errno = ECANCELED;
    return err_from_errno(err, "the call");
}

/* Goes through the messages that have come. The reply is the first that is no notification. */
static int find_reply(struct buf *lines, struct meter *meter, json_t **out_reply, struct err *err)
{
    while (lines->length > 0 && !*out_reply) {
        size_t length = (size_t)((const uint8_t *)rawmemchr(lines->data, '\n') - lines->data);
        OWNED_JSON *message = NULL;
        if (json_parse(span_of(lines->data, length), &message, err) < 0)
            return err_wrap(err, "the daemon's reply");
        buf_consume(lines, length + 1);

        const json_t *params = json_object_get(message, "params");
        if (!json_has(message, "method"))
            *out_reply = TAKE(message);
        else if (json_has(params, "progressToken"))
            meter_show_report(meter, json_get_span(params, "message"));
    }
    return 0;
}

static int await_reply(struct tool_link *link, json_t **out_reply, struct err *err)
{
    struct relay *relay = &link->relay;
    OWNED_METER meter = {0};
    for (;;) {
        if (find_reply(&relay->output, &meter, out_reply, err) < 0)
            return -1;
        if (*out_reply)
            return 0;
        if (relay_is_idle(relay))
            return err_set(err, ERR_INTERNAL, "The daemon ended the call without a reply.");

        struct pollfd fds[] = {relay_poll(relay), {.fd = link->cancel_fd, .events = POLLIN}};
        if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LENGTH(fds), -1)) < 0)
            return err_from_errno(err, "poll");
        if (fds[1].revents)
            return cancel(relay, link->call_id, err);
        if (relay_step(relay, fds[0].revents, err) < 0)
            return -1;
    }
}

static int take_result(const json_t *reply, json_t **out_result, struct err *err)
{
    const json_t *result = json_object_get(reply, "result");
    if (!result)
        return daemon_error(json_object_get(reply, "error"), err);

    json_t *structured = json_object_get(result, "structuredContent");
    if (structured && !json_get_bool(result, "isError")) {
        *out_result = json_incref(structured);
        return 0;
    }

    const json_t *error = json_object_get(json_object_get(result, "_meta"), "paddock/error");
    const json_t *block = json_array_get(json_object_get(result, "content"), 0);
    return json_to_err(error, json_get_string(block, "text") ?: "The tool gave no result.", err);
}

int tool_link_open(struct tool_link *link, const struct daemon *daemon, const char *policy,
                   int cancel_fd, struct err *err)
{
    OWNED_JSON *hello = NULL;
    if (daemon_hello("mcp", policy, &hello, err) < 0)
        return -1;
    relay_init(&link->relay, daemon, hello);
    link->is_open = true;
    link->cancel_fd = cancel_fd;
    return relay_connect(&link->relay, err);
}

void tool_link_close(struct tool_link *link)
{
    if (link->is_open)
        relay_free(&link->relay);
    link->is_open = false;
    json_decref(TAKE(link->content));
}

int tool_link_call(struct tool_link *link, const char *name, json_t *arguments, unsigned flags,
                   json_t **out_result, struct err *err)
{
    /* Starting the daemon takes a while, and what was cancelled meanwhile should not begin. */
    if (poll(&(struct pollfd){.fd = link->cancel_fd, .events = POLLIN}, 1, 0) > 0) {
        errno = ECANCELED;
        return err_from_errno(err, "the call");
    }

    OWNED_JSON *reply = NULL;
    json_decref(TAKE(link->content));
    if (send_message(&link->relay, call_message(++link->call_id, name, arguments, flags), err) <
            0 ||
        await_reply(link, &reply, err) < 0)
        return -1;
    link->content = json_incref(json_object_get(json_object_get(reply, "result"), "content"));
    return take_result(reply, out_result, err);
}

bool tool_link_is_lost(const struct tool_link *link)
{
    struct pollfd daemon = {.fd = link->relay.connection.fd, .events = POLLRDHUP};
    return daemon.fd < 0 || poll(&daemon, 1, 0) > 0;
}

int tool_call(const struct daemon *daemon, const char *policy, const char *name, json_t *arguments,
              int cancel_fd, json_t **out_result, struct err *err)
{
    OWNED_TOOL_LINK link = {0};
    if (tool_link_open(&link, daemon, policy, cancel_fd, err) < 0)
        return -1;
    return tool_link_call(&link, name, arguments, 0, out_result, err);
}
