#include "runtime/sandbox/gateway_link.h"

#include <poll.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/json/lines.h"
#include "runtime/loop/stream.h"
#include "runtime/sandbox/launcher_client.h"

#define START_WAIT_MS 10000
#define ANSWER_WAIT_MS 10000
#define RECONNECT_DELAY_MS 20
#define RETRY_DELAY_MS 1000

/* It lives on the stack of the fiber that waits for it. */
struct request {
    struct list link;
    uint64_t number;
    json_t *answer;
    struct fiber_queue done;
};

struct gateway_link {
    struct launcher_client *launcher;
    const struct gateway_events *events;
    void *context;
    int ring_fd;

    struct stream *stream;
    int fd;  /* the stream's */
    int pid; /* from its first event */
    bool greeted;
    struct json_lines lines;
    uint64_t sent;
    uint64_t answered;
    struct list requests;
    struct fiber_queue changed;
};

static void on_end(void *context, bool broken UNUSED)
{
    struct gateway_link *link = context;
    stream_free(TAKE(link->stream));
    link->greeted = false;
    link->answered = link->sent;
    list_for_each(struct request, request, &link->requests, link)
        fiber_wake_all(&request->done);
    fiber_wake_all(&link->changed);
}

static void take_answer(struct gateway_link *link, json_t *answer)
{
    link->answered++;
    list_for_each(struct request, request, &link->requests, link) {
        if (request->number == link->answered) {
            request->answer = json_incref(answer);
            fiber_wake_all(&request->done);
            return;
        }
    }
    if (json_has(answer, "error"))
        log_line("the gateway refused a request: %s",
                 json_get_string(json_object_get(answer, "error"), "message") ?: "?");
}

static void take_event(struct gateway_link *link, json_t *event)
{
    link->events->event(link->context, event);
    if (link->greeted)
        return;
    link->greeted = true;
    link->pid = (int)json_get_integer(event, "pid");
    link->events->connected(link->context);
    fiber_wake_all(&link->changed);
}

static void on_data(void *context, struct span data)
{
    struct gateway_link *link = context;
    for (enum json_line kind; (kind = json_lines_feed(&link->lines, &data)) != JSON_LINE_NONE;) {
        OWNED_JSON *message = NULL;
        struct err err;
        if (kind != JSON_LINE_READY ||
            json_parse(buf_span(&link->lines.line), &message, &err) < 0) {
            on_end(link, true);
            return;
        }
        if (json_has(message, "event"))
            take_event(link, message);
        else
            take_answer(link, message);
    }
}

static void connect_main(void *context)
{
    static const struct stream_events events = {.data = on_data, .end = on_end};
    struct gateway_link *link = context;
    for (bool failing = false;; fiber_sleep(failing ? RETRY_DELAY_MS : RECONNECT_DELAY_MS)) {
        struct err err;
        json_lines_free(&link->lines);
        link->lines = (struct json_lines){.max_bytes = JSON_MESSAGE_MAX};
        bool failed =
            launcher_call(link->launcher, &(struct launcher_request){.op = LAUNCHER_GATEWAY}, NULL,
                          &link->fd, &err) < 0 ||
            stream_new(link->fd, &events, link, &link->stream, &err) < 0;
        if (failed && !failing)
            log_line("reach the gateway: %s", err.message);
        failing = failed;
        if (failed)
            fiber_wake_all(&link->changed);
        while (link->stream)
            fiber_wait(&link->changed, FIBER_FOREVER);
    }
}

int gateway_link_new(struct launcher_client *launcher, int ring_fd,
                     const struct gateway_events *events, void *context,
                     struct gateway_link **out_link, struct err *err)
{
    struct gateway_link *link = malloc(sizeof(*link));
    if (!link)
        return err_no_memory(err);
    *link = (struct gateway_link){
        .launcher = launcher, .events = events, .context = context, .ring_fd = ring_fd};
    list_init(&link->requests);
    fiber_queue_init(&link->changed);

    *out_link = link;
    if (fiber_start(connect_main, link, NULL, err) < 0)
        return -1;
    fiber_wait(&link->changed, clock_monotonic_ms() + START_WAIT_MS);
    return 0;
}

int gateway_link_pid(const struct gateway_link *link)
{
    return link && link->greeted ? link->pid : 0;
}

/* Returns whether it was sent. A change that can't be put into words ends the connection instead.
 */
static bool send_request(struct gateway_link *link, json_t *request)
{
    OWNED_JSON *owned = request;
    if (!link || !link->greeted)
        return false;

    OWNED_BUF line = {0};
    json_append(&line, owned);
    buf_append_byte(&line, '\n');
    if (line.failed) {
        on_end(link, true);
        return false;
    }
    stream_write(link->stream, buf_span(&line));
    link->sent++;
    return true;
}

void gateway_link_tell(struct gateway_link *link, json_t *request)
{
    send_request(link, request);
}

int gateway_link_call(struct gateway_link *link, json_t *request, struct err *err)
{
    if (!send_request(link, request))
        return 0;

    struct request waiting = {.number = link->sent};
    fiber_queue_init(&waiting.done);
    list_append(&link->requests, &waiting.link);
    bool woken = fiber_wait(&waiting.done, clock_monotonic_ms() + ANSWER_WAIT_MS);
    list_remove(&waiting.link);

    OWNED_JSON *answer = waiting.answer;
    const json_t *error = json_object_get(answer, "error");
    if (!woken)
        return err_set(err, ERR_UNAVAILABLE, "The network gateway doesn't answer. Try again.");
    return error ? json_to_err(error, "The network gateway refused.", err) : 0;
}

/* A denial is in the ring until the gateway has sent it, so that one must be looked at first. */
void gateway_link_settle(struct gateway_link *link)
{
    if (!link || !link->greeted)
        return;
    struct pollfd sources[] = {{.fd = link->ring_fd, .events = POLLIN},
                               {.fd = link->fd, .events = POLLIN}};
    struct err ignored;
    if (poll(sources, ARRAY_LENGTH(sources), 0) != 0)
        gateway_link_call(link, json_pack("{s:s}", "op", "ping"), &ignored);
}
