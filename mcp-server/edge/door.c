#include "mcp-server/edge/door.h"

#include <ctype.h>
#include <errno.h>
#include <sys/socket.h>

#include "mcp-server/protocol.h"
#include "mcp-server/rpc/refusal.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/config/token.h"
#include "runtime/oidc/jwt.h"

/* Long enough for the daemon to start again. A mere check of its health gives up sooner. */
#define GREETING_MS 20000
#define HEALTH_MS 3000
#define RETRY_MS 50
/* A hello may have to wait for an image to be pulled. */
#define ANSWER_MS ((int64_t)30 * 60 * 1000)

#define LINE_MAX_BYTES (256 * MIB)
#define READ_MIN_BYTES (4 * KIB)
#define READ_MAX_BYTES (256 * KIB)
#define KEPT_MAX_BYTES (64 * KIB)

static struct socket *packets;

int door_attach(int fd, struct err *err)
{
    if (socket_new(fd, &packets, err) < 0)
        return -1;
    return fd_set_nonblocking(fd) < 0 ? err_from_errno(err, "set up the door") : 0;
}

void door_close(struct door *door)
{
    socket_close(&door->socket);
    socket_close(&door->passed);
    json_decref(door->greeting);
    json_decref(door->answer);
    buf_free(&door->received);
    *door = (struct door){0};
}

static int fail_with(int errnum)
{
    errno = errnum;
    return -1;
}

static void drop_line(struct door *door)
{
    buf_consume(&door->received, door->line_bytes);
    door->line_bytes = 0;
    if (door->received.length == 0 && door->received.capacity > KEPT_MAX_BYTES)
        buf_free(&door->received);
}

/* As socket_read(), which would drop a descriptor that comes along. */
static ssize_t read_with_fd(struct door *door, void *out, size_t size, int64_t deadline_ms,
                            int *out_fd)
{
    for (;;) {
        ssize_t length = fd_receive(socket_fd(door->socket), out, size, out_fd, 1);
        if (length >= 0 || errno != EAGAIN || socket_await_readable(door->socket, deadline_ms) < 0)
            return length;
    }
}

/* With `out_fd`, which must hold -1, it also takes the first descriptor that comes. */
static int read_line(struct door *door, int64_t deadline_ms, struct span *out_line, int *out_fd)
{
    struct buf *received = &door->received;
    drop_line(door);
    for (;;) {
        struct span fresh = span_slice(buf_span(received), door->scanned_bytes, SIZE_MAX);
        const uint8_t *end = memchr(fresh.data, '\n', fresh.length);
        if (end) {
            *out_line = span_of(received->data, (size_t)(end - received->data));
            door->line_bytes = out_line->length + 1;
            door->scanned_bytes = 0;
            return 1;
        }
        door->scanned_bytes = received->length;
        if (received->length > LINE_MAX_BYTES)
            return fail_with(EMSGSIZE);

        size_t size = MIN(MAX(received->length, READ_MIN_BYTES), READ_MAX_BYTES);
        uint8_t *room = buf_reserve(received, size);
        if (!room)
            return fail_with(ENOMEM);
        ssize_t length = out_fd && *out_fd < 0 ? read_with_fd(door, room, size, deadline_ms, out_fd)
                                               : socket_read(door->socket, room, size, deadline_ms);
        /* A daemon that hangs up with input unread causes a reset. */
        if (length <= 0)
            return length == 0 || errno == ECONNRESET ? 0 : -1;
        buf_commit(received, (size_t)length);
    }
}

int door_read_line(struct door *door, int64_t deadline_ms, struct span *out_line)
{
    return read_line(door, deadline_ms, out_line, NULL);
}

ssize_t door_read(struct door *door, void *out, size_t size, int64_t deadline_ms)
{
    drop_line(door);
    door->scanned_bytes = 0;
    size_t length = MIN(size, door->received.length);
    if (length == 0)
        return socket_read(door->socket, out, size, deadline_ms);
    memcpy(out, door->received.data, length);
    buf_consume(&door->received, length);
    return (ssize_t)length;
}

static int fail_as_absent(struct err *err)
{
    return err_set_retry(
        err, ERR_UNAVAILABLE, 1,
        "Paddock's daemon does not answer. Try again; if it lasts, see the daemon's log.");
}

/* `out_value` is set for an error too. */
static int parse_verdict(struct span line, json_t **out_value, struct err *err)
{
    if (json_parse(line, out_value, err) < 0)
        return err_set(err, ERR_INTERNAL, "The daemon's answer is not JSON.");
    return json_get_bool(*out_value, "ok") ? 0 : local_error_read(*out_value, err);
}

static bool may_be_token(struct span text)
{
    for (size_t i = 0; i < text.length; i++)
        if (!isalnum(text.data[i]) && text.data[i] != '_')
            return false;
    return text.length > 0 && text.length <= TOKEN_BYTES_MAX;
}

static int knock(struct door *door, struct span packet, int64_t deadline_ms, struct err *err)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) < 0)
        return err_from_errno(err, "connect to the daemon");
    OWNED_FD far_fd = fds[1];
    if (socket_new(fds[0], &door->socket, err) < 0)
        return -1;

    while (fd_send(socket_fd(packets), packet, &far_fd, 1) < 0) {
        if (clock_monotonic_ms() >= deadline_ms)
            return fail_as_absent(err);
        /* Nothing reports when fewer descriptors are in flight. */
        if (errno == ETOOMANYREFS)
            fiber_sleep(RETRY_MS);
        else if (errno != EAGAIN || socket_await_writable(packets, deadline_ms) < 0)
            return fail_as_absent(err);
    }
    return 0;
}

int door_knock(struct door *door, struct span packet, struct err *err)
{
    return knock(door, packet, clock_monotonic_ms() + GREETING_MS, err);
}

static int greet(struct door *door, struct span packet, int64_t deadline_ms, struct err *err)
{
    for (struct span line;; fiber_sleep(RETRY_MS)) {
        if (knock(door, packet, deadline_ms, err) < 0)
            return -1;
        if (door_read_line(door, deadline_ms, &line) > 0) {
            OWNED_JSON *greeting = NULL;
            if (parse_verdict(line, &greeting, err) < 0)
                return -1;
            door->greeting = TAKE(greeting);
            return 0;
        }
        if (socket_is_aborted(door->socket) || clock_monotonic_ms() >= deadline_ms)
            return fail_as_absent(err);
        door_close(door);
    }
}

int door_open(struct door *door, enum door_key key, struct span token, json_t *hello,
              struct err *err)
{
    if (key != DOOR_NOTHING && !may_be_token(token) &&
        !(key == DOOR_TOKEN && token.length <= JWT_MAX_BYTES && jwt_has_form(token)))
        return err_set(err, ERR_DENIED, "This %s is unknown, expired or revoked.",
                       key == DOOR_LINK ? "link" : "token");
    OWNED_BUF packet = {0};
    if (key == DOOR_NOTHING)
        buf_append_string(&packet, "{}");
    else
        buf_printf(&packet, "{\"%s\":\"%.*s\"}", key == DOOR_LINK ? "link" : "token",
                   (int)token.length, token.data);
    if (packet.failed)
        return err_no_memory(err);

    /* The hello waits for the greeting, or a later daemon could act on one that we gave up on. */
    int64_t deadline_ms = clock_monotonic_ms() + (key == DOOR_NOTHING ? HEALTH_MS : GREETING_MS);
    if (greet(door, buf_span(&packet), deadline_ms, err) < 0)
        return -1;
    return hello ? door_ask(door, hello, err) : 0;
}

struct account *door_account(const struct door *door)
{
    return account_of(json_get_span(door->greeting, "owner"));
}

static int socket_option(int fd, int name)
{
    int value;
    return getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof(value)}) < 0 ? -1 : value;
}

/* It was made in a sandbox. With SO_LINGER, closing it would block the whole edge. */
static int adopt(struct door *door, int *fd, struct err *err)
{
    if (setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger)) < 0 ||
        socket_option(*fd, SO_TYPE) != SOCK_STREAM || socket_option(*fd, SO_ACCEPTCONN) != 0 ||
        fd_set_nonblocking(*fd) < 0)
        return err_set(err, ERR_INTERNAL, "The sandbox handed over something that is no stream.");
    socket_close(&door->passed);
    return socket_new(fd_take(fd), &door->passed, err);
}

int door_ask(struct door *door, json_t *hello, struct err *err)
{
    OWNED_BUF text = {0};
    if (json_object_set_new(hello, "version", json_integer(HELLO_VERSION)) < 0)
        return err_no_memory(err);
    json_append(&text, hello);
    buf_append_byte(&text, '\n');
    if (text.failed)
        return err_no_memory(err);

    /* If the write fails, the daemon may still have said why. */
    int64_t deadline_ms = clock_monotonic_ms() + ANSWER_MS;
    socket_write_all(door->socket, buf_span(&text), deadline_ms);
    OWNED_FD fd = -1;
    struct span line;
    if (read_line(door, deadline_ms, &line, &fd) <= 0)
        return fail_as_absent(err);

    json_decref(TAKE(door->answer));
    if (parse_verdict(line, &door->answer, err) < 0)
        return -1;
    return fd >= 0 ? adopt(door, &fd, err) : 0;
}
