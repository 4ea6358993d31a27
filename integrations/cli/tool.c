#include "integrations/cli/tool.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "integrations/cli/relay.h"
#include "runtime/base/clock.h"
#include "runtime/json/lines.h"

/* The first revision that needs no handshake. */
#define MCP_REVISION "2026-07-28"
#define MCP_META "io.modelcontextprotocol/"
#define CALL_ID 1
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

static json_t *call_message(const char *name, json_t *arguments)
{
    json_t *meta = json_pack("{ss s{} s{ss ss}}", MCP_META "protocolVersion", MCP_REVISION,
                             MCP_META "clientCapabilities", MCP_META "clientInfo", "name",
                             "paddock", "version", PADDOCK_VERSION);
    return json_pack("{ss si ss s{so sO so}}", "jsonrpc", "2.0", "id", CALL_ID, "method",
                     "tools/call", "params", "name", json_from_bytes(span_of_string(name)),
                     "arguments", arguments, "_meta", meta);
}

/* Stays until the daemon has heard of it, since a lost connection cancels nothing. */
static int cancel(struct relay *relay, struct err *err)
{
    json_t *message = json_pack("{ss ss s{si}}", "jsonrpc", "2.0", "method",
                                "notifications/cancelled", "params", "requestId", CALL_ID);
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

static int await_reply(struct relay *relay, int cancel_fd, struct err *err)
{
    while (!relay_is_idle(relay)) {
        struct pollfd fds[] = {relay_poll(relay), {.fd = cancel_fd, .events = POLLIN}};
        if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LENGTH(fds), -1)) < 0)
            return err_from_errno(err, "poll");
        if (fds[1].revents)
            return cancel(relay, err);
        if (relay_step(relay, fds[0].revents, err) < 0)
            return -1;
    }
    return 0;
}

/* The reply is the first message that is no notification. */
static int find_reply(struct span lines, json_t **out_reply, struct err *err)
{
    while (lines.length > 0) {
        size_t length = (size_t)((const uint8_t *)rawmemchr(lines.data, '\n') - lines.data);
        OWNED_JSON *message = NULL;
        if (json_parse(span_slice(lines, 0, length), &message, err) < 0)
            return err_wrap(err, "the daemon's reply");
        if (!json_has(message, "method")) {
            *out_reply = TAKE(message);
            return 0;
        }
        lines = span_slice(lines, length + 1, SIZE_MAX);
    }
    return err_set(err, ERR_INTERNAL, "The daemon ended the call without a reply.");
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
    const char *text = json_get_string(block, "text");
    return err_set(err, err_code_from_name(json_get_string(error, "code")), "%s",
                   text ? text : "The tool gave no result.");
}

int tool_call(const struct daemon *daemon, const char *policy, const char *name, json_t *arguments,
              int cancel_fd, json_t **out_result, struct err *err)
{
    OWNED_JSON *hello = NULL;
    if (daemon_hello("mcp", policy, &hello, err) < 0)
        return -1;

    CLEANUP(relay_free) struct relay relay;
    relay_init(&relay, daemon, hello);
    if (relay_connect(&relay, err) < 0)
        return -1;

    /* Starting the daemon takes a while, and what was cancelled meanwhile should not begin. */
    if (cancel_fd >= 0 && poll(&(struct pollfd){.fd = cancel_fd, .events = POLLIN}, 1, 0) > 0) {
        errno = ECANCELED;
        return err_from_errno(err, "the call");
    }

    OWNED_JSON *reply = NULL;
    if (send_message(&relay, call_message(name, arguments), err) < 0 ||
        await_reply(&relay, cancel_fd, err) < 0 ||
        find_reply(buf_span(&relay.output), &reply, err) < 0)
        return -1;
    return take_result(reply, out_result, err);
}
