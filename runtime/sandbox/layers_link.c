#include "runtime/sandbox/layers_link.h"

#include <errno.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"

static struct lane_state {
    struct fiber_queue freed;
    unsigned room;
    const char *work;
    const char *advice;
} lanes[LANE_COUNT] = {
#define LANE(lane, ...) \
    [lane] = {{{&lanes[lane].freed.waiting, &lanes[lane].freed.waiting}}, __VA_ARGS__}
    LANE(LANE_CALLS, 4, "Comparing", "Name a narrower \"path\"."),
    LANE(LANE_DOWNLOADS, 4, "Comparing", "Name a narrower \"path\"."),
    LANE(LANE_BUNDLES, 8, "Packing or unpacking", "Try again, or with fewer files."),
    LANE(LANE_IMAGES, 32, "Unpacking", "Try again."),
    LANE(LANE_STACKS, 4, "Preparing", "Try again."),
    LANE(LANE_BASES, 16, "Packing", "Try again."),
};

void layers_reader_close(struct layers_reader **place)
{
    OWNED struct layers_reader *reader = TAKE(*place);
    if (!reader)
        return;
    socket_close(&reader->socket);
    if (reader->has_turn) {
        lanes[reader->lane].room++;
        fiber_wake_all(&lanes[reader->lane].freed);
    }
}

int layers_link_garbled(struct err *err)
{
    return err_set(err, ERR_INTERNAL, LAYERS_PROGRAM " gave a malformed answer.");
}

static int cancelled(struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE, "The call was cancelled.");
}

static int take_turn(struct layers_reader *reader, struct err *err)
{
    struct lane_state *lane = &lanes[reader->lane];
    while (lane->room == 0) {
        if (fiber_wait_cancellable(&lane->freed, reader->deadline_ms))
            continue;
        return fiber_is_cancelled()
                   ? cancelled(err)
                   : err_set(err, ERR_UNAVAILABLE,
                             "%s files has to wait for too many others. Try again later.",
                             lane->work);
    }
    lane->room--;
    reader->has_turn = true;
    return 0;
}

int layers_link_start(struct runtime *runtime, enum lane lane, const struct launcher_request *order,
                      const struct layers_request *request, struct layers_reader **out_reader,
                      struct err *err)
{
    OWNED_READER *reader = calloc(1, sizeof(*reader));
    OWNED_BUF packet = {0};
    struct layers_request whole = *request;
    whole.flags |= image_id_is_oci(&order->images[0]) ? LAYERS_OWN_USR : 0;
    layers_request_put(&packet, &whole);
    if (!reader || packet.failed)
        return err_no_memory(err);
    reader->lane = lane;
    reader->deadline_ms = clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS;

    int fd;
    if (take_turn(reader, err) < 0 || launcher_call(runtime->launcher, order, NULL, &fd, err) < 0 ||
        socket_adopt(fd, &reader->socket, err) < 0)
        return -1;
    /* A new socket has room for it. */
    if (fd_send(fd, buf_span(&packet), &request->input_fd, request->operation == LAYERS_EXTRACT) <
        0)
        return err_from_errno(err, "ask " LAYERS_PROGRAM);
    *out_reader = TAKE(reader);
    return 0;
}

static ssize_t read_packet(struct layers_reader *reader, struct err *err)
{
    const struct lane_state *lane = &lanes[reader->lane];
    ssize_t length = socket_receive_packet(reader->socket, reader->packet, sizeof(reader->packet),
                                           NULL, reader->deadline_ms);
    if (length > 0)
        return length;
    if (length < 0 && errno == ECANCELED)
        return cancelled(err);
    if (length < 0 && errno == ETIMEDOUT)
        return err_set(err, ERR_LIMIT, "%s the files takes too long. %s", lane->work, lane->advice);
    return err_set(err, ERR_UNAVAILABLE,
                   LAYERS_PROGRAM
                   " ended without an answer. It may have run out of memory or time. %s",
                   lane->advice);
}

int layers_link_receive(struct layers_reader *reader, enum layers_packet wanted,
                        struct wire *out_body, struct err *err)
{
    *out_body = wire_of(span_of("", 0));
    if (reader->has_ended)
        return 0;
    ssize_t length = read_packet(reader, err);
    if (length < 0)
        return -1;

    struct wire wire = wire_of(span_of(reader->packet, (size_t)length));
    uint8_t type = wire_get_u8(&wire);
    if (type == LAYERS_ERROR)
        return wire_get_printable_err(&wire, err);
    if (type == LAYERS_END) {
        reader->has_ended = true;
        return layers_end_get(&wire, &reader->end) < 0 ? layers_link_garbled(err) : 0;
    }
    *out_body = wire;
    return type == wanted && wire.rest.length > 0 ? 0 : layers_link_garbled(err);
}

int layers_link_await_exit(struct layers_reader *reader, struct err *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS;
    shutdown(socket_fd(reader->socket), SHUT_WR);
    for (ssize_t length = 1; length != 0;) {
        length = socket_read(reader->socket, reader->packet, LAYERS_PACKET_MAX, deadline_ms);
        if ((length < 0 && errno != ECONNRESET) || clock_monotonic_ms() >= deadline_ms)
            return err_set(err, ERR_UNAVAILABLE, LAYERS_PROGRAM " doesn't end.");
    }
    return 0;
}
