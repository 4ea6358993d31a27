#include "runtime/archive/client.h"

#include <errno.h>

#include "runtime/base/clock.h"
#include "runtime/loop/socket.h"

/* It has shorter limits of its own for a bucket, but is silent while it sends a part. */
#define SILENCE_MAX_MS 1800000
#define RETRY_AFTER_SECONDS 30

struct archiver {
    struct socket *socket;
    int64_t deadline_ms;
    uint8_t packet[ARCHIVER_PACKET_MAX];
};

void archiver_close(struct archiver **place)
{
    OWNED struct archiver *archiver = TAKE(*place);
    if (archiver)
        socket_close(&archiver->socket);
}

static int64_t next_deadline_ms(const struct archiver *archiver)
{
    return MIN(archiver->deadline_ms, clock_monotonic_ms() + SILENCE_MAX_MS);
}

static int explain_silence(int errnum, struct err *err)
{
    if (errnum == ECANCELED)
        return err_set(err, ERR_CONFLICT, "Another call has started, changed or deleted it.");
    if (errnum == ETIMEDOUT)
        return err_set_retry(err, ERR_UNAVAILABLE, RETRY_AFTER_SECONDS,
                             "The archive's folder or bucket doesn't answer.");
    return err_set(err, ERR_UNAVAILABLE, ARCHIVER_PROGRAM " ended without an answer.");
}

static int take_error(struct span body, struct err *err)
{
    struct wire wire = wire_of(body);
    wire_get_printable_err(&wire, err);
    err->retry_after_seconds = err->code == ERR_UNAVAILABLE ? RETRY_AFTER_SECONDS : 0;
    return -1;
}

static int garbled(struct err *err)
{
    return err_set(err, ERR_INTERNAL, ARCHIVER_PROGRAM " gave a malformed answer.");
}

int archiver_read(struct archiver *archiver, enum archiver_packet wanted, struct span *out_body,
                  struct err *err)
{
    ssize_t length =
        socket_receive_packet(archiver->socket, archiver->packet, sizeof(archiver->packet), NULL,
                              next_deadline_ms(archiver));
    if (length <= 0)
        return explain_silence(length < 0 ? errno : 0, err);

    *out_body = span_of(archiver->packet + 1, (size_t)length - 1);
    if (archiver->packet[0] == ARCHIVER_ERROR)
        return take_error(*out_body, err);
    return archiver->packet[0] == (length > 1 ? wanted : ARCHIVER_END) ? 0 : garbled(err);
}

static int send_packet(struct archiver *archiver, enum archiver_packet kind, struct span body,
                       struct err *err)
{
    archiver->packet[0] = (uint8_t)kind;
    if (body.length > 0)
        memcpy(archiver->packet + 1, body.data, body.length);
    if (socket_send_packet(archiver->socket, span_of(archiver->packet, 1 + body.length), -1,
                           next_deadline_ms(archiver)) == 0)
        return 0;
    if (errno != EPIPE && errno != ECONNRESET)
        return explain_silence(errno, err);
    /* It has said why it listens no more. */
    return archiver_read(archiver, ARCHIVER_END, &body, err) < 0 ? -1 : garbled(err);
}

static int start(struct runtime *runtime, enum archiver_packet request, const char *subject,
                 uint32_t flags, int64_t deadline_ms, struct archiver **out_archiver,
                 struct err *err)
{
    OWNED_ARCHIVER *archiver = calloc(1, sizeof(*archiver));
    if (!archiver)
        return err_no_memory(err);
    archiver->deadline_ms = deadline_ms;

    int fd;
    flags |= runtime->config.cluster.is_joined ? ARCHIVER_START_JOINED : 0;
    struct launcher_request launch = {.op = LAUNCHER_ARCHIVER, .flag = flags};
    if (launcher_call(runtime->launcher, &launch, NULL, &fd, err) < 0 ||
        socket_adopt(fd, &archiver->socket, err) < 0 ||
        send_packet(archiver, request, span_of_string(subject), err) < 0)
        return -1;
    *out_archiver = TAKE(archiver);
    return 0;
}

int archiver_open(struct runtime *runtime, enum archiver_packet request,
                  const struct object_key *key, int64_t deadline_ms, struct archiver **out_archiver,
                  struct err *err)
{
    return start(runtime, request, key ? key->text : "", 0, deadline_ms, out_archiver, err);
}

int archiver_open_path(struct runtime *runtime, enum archiver_packet request, const char *path,
                       int64_t deadline_ms, struct archiver **out_archiver, struct err *err)
{
    if (!object_path_is_sound(span_of_string(path)))
        return err_set(err, ERR_INTERNAL, "\"%.300s\" is no path in the shared place.", path);
    return start(runtime, request, path, ARCHIVER_START_SHARED, deadline_ms, out_archiver, err);
}

int archiver_write(struct archiver *archiver, struct span bytes, struct err *err)
{
    size_t size = sizeof(archiver->packet) - 1;
    for (size_t at = 0; at < bytes.length; at += size)
        if (send_packet(archiver, ARCHIVER_DATA, span_slice(bytes, at, size), err) < 0)
            return -1;
    return 0;
}

int archiver_end_input(struct archiver *archiver, struct err *err)
{
    return send_packet(archiver, ARCHIVER_END, span_of("", 0), err);
}

int archiver_commit(struct archiver *archiver, struct err *err)
{
    struct span nothing = span_of("", 0);
    if (archiver_end_input(archiver, err) < 0 ||
        archiver_read(archiver, ARCHIVER_END, &nothing, err) < 0)
        return -1;
    return nothing.length > 0 ? garbled(err) : 0;
}
