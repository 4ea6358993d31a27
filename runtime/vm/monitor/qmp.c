#include "runtime/vm/monitor/qmp.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/json/json.h"
#include "runtime/vm/protocol.h"

#define LINE_MAX_BYTES (64 * KIB)

void qmp_close(struct qmp *qmp)
{
    fd_close(&qmp->fd);
    buf_free(&qmp->received);
}

/* An answer that came late would be taken for the next one's. */
static int give_up(struct qmp *qmp, const char *what, struct err *err)
{
    qmp_close(qmp);
    return err_set(err, ERR_UNAVAILABLE, "qemu %s.", what);
}

static int receive(struct qmp *qmp, int64_t deadline_ms, json_t **out_message, struct err *err)
{
    const uint8_t *end;
    while (!(end = memchr(buf_string(&qmp->received), '\n', qmp->received.length))) {
        int wait_ms = (int)(deadline_ms - clock_monotonic_ms());
        if (wait_ms <= 0 || poll(&(struct pollfd){qmp->fd, POLLIN, 0}, 1, wait_ms) != 1)
            return give_up(qmp, "doesn't answer", err);
        uint8_t *room = buf_reserve(&qmp->received, KIB);
        ssize_t length = room ? read(qmp->fd, room, KIB) : -1;
        if (length <= 0 || qmp->received.length > LINE_MAX_BYTES)
            return give_up(qmp, "has ended", err);
        buf_commit(&qmp->received, (size_t)length);
    }
    size_t length = (size_t)(end - qmp->received.data) + 1;
    int result = json_parse(span_of(qmp->received.data, length), out_message, err);
    buf_consume(&qmp->received, length);
    return result < 0 ? give_up(qmp, "talks nonsense", err) : 0;
}

int qmp_execute(struct qmp *qmp, const char *command, const char *arguments, struct err *err)
{
    OWNED_BUF line = {0};
    buf_printf(&line, "{\"execute\": \"%s\", \"arguments\": %s}\n", command, arguments ?: "{}");
    if (line.failed)
        return err_no_memory(err);
    if (fd_write_all(qmp->fd, buf_span(&line)) < 0)
        return give_up(qmp, "has ended", err);

    /* Events come in between. */
    for (int64_t deadline_ms = clock_monotonic_ms() + VM_GUEST_WAIT_MS;;) {
        OWNED_JSON *message = NULL;
        if (receive(qmp, deadline_ms, &message, err) < 0)
            return -1;
        if (json_has(message, "return"))
            return 0;
        if (json_has(message, "error"))
            return err_set(err, ERR_INTERNAL, "qemu refused %s: %.200s.", command,
                           json_get_string(json_object_get(message, "error"), "desc") ?: "");
    }
}

int qmp_await_event(struct qmp *qmp, const char *name, struct err *err)
{
    for (int64_t deadline_ms = clock_monotonic_ms() + VM_GUEST_WAIT_MS;;) {
        OWNED_JSON *message = NULL;
        if (receive(qmp, deadline_ms, &message, err) < 0)
            return -1;
        if (strcmp(json_get_string(message, "event") ?: "", name) == 0)
            return 0;
    }
}

int qmp_greet(struct qmp *qmp, char *out_version, size_t size, struct err *err)
{
    OWNED_JSON *greeting = NULL;
    if (receive(qmp, clock_monotonic_ms() + VM_GUEST_WAIT_MS, &greeting, err) < 0)
        return -1;
    const json_t *version = json_object_get(json_object_get(greeting, "QMP"), "version");
    const json_t *numbers = json_object_get(version, "qemu");
    snprintf(out_version, size, "%d.%d.%d (%s)", (int)json_get_integer(numbers, "major"),
             (int)json_get_integer(numbers, "minor"), (int)json_get_integer(numbers, "micro"),
             json_get_string(version, "package") ?: "");
    return qmp_execute(qmp, "qmp_capabilities", NULL, err);
}
