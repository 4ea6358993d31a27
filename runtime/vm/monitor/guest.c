#include <errno.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/pid1/events.h"
#include "runtime/pid1/ports.h"
#include "runtime/vm/channels.h"
#include "runtime/vm/monitor/monitor.h"

#define DATAGRAM_MAX 4096
#define CLOCK_INTERVAL_MS 30000

static struct {
    struct watch resolver;
    bool has_greeted;
    uint32_t last_tag;

    /* The order that is waited for. */
    uint32_t open_tag;
    bool is_done;
    uint64_t result;
    struct err failure;

    struct timer clock;
    uint32_t clock_tag;
    uint64_t ahead_us;
} guest = {.resolver.fd = -1};

/*
 * As a job of a namespace sandbox would, and so to the gateway or to nothing. The same rules hold,
 * and eBPF reports what it refuses.
 */
static int connect_outward(struct wire *target, int *out_fd, struct err *err)
{
    enum link_target kind = wire_get_u8(target);
    struct span address = wire_get_bytes(target);
    uint16_t port = htons((uint16_t)wire_get_u32(target));
    union ports_address name = {.v6 = {.sin6_family = AF_INET6, .sin6_port = port}};
    bool is_v4 = address.length == sizeof(name.v4.sin_addr);
    if (!wire_ok(target) || kind != LINK_TO_ADDRESS ||
        (!is_v4 && address.length != sizeof(name.v6.sin6_addr)))
        return err_set(err, ERR_INVALID_ARGUMENT, "That is no address.");
    if (is_v4)
        name.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
    memcpy(is_v4 ? (void *)&name.v4.sin_addr : &name.v6.sin6_addr, address.data, address.length);

    OWNED_FD fd = socket(name.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, &name.any, sizeof(name)) < 0 && errno != EINPROGRESS))
        return err_from_errno(err, "connect");
    *out_fd = fd_take(&fd);
    return 0;
}

static void on_resolver_ready(struct watch *watch)
{
    uint8_t message[DATAGRAM_MAX];
    ssize_t length = recv(watch->fd, message, sizeof(message), 0);
    if (length > 0)
        link_send(LINK_DNS, 0, span_of(message, (size_t)length));
}

static int open_resolver(struct err *err)
{
    struct sockaddr_in name = {AF_INET, htons(PLAN_RESOLVER_PORT), {htonl(PLAN_RESOLVER_V4)}, {0}};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    guest.resolver = watch_of(fd, on_resolver_ready);
    if (fd < 0 || connect(fd, (struct sockaddr *)&name, sizeof(name)) < 0 ||
        watch_set(&guest.resolver, EPOLLIN) < 0)
        return err_from_errno(err, "reach the gateway's resolver");
    return 0;
}

/* Its time has aged on its way here, so this is never too much. */
static void note_time(uint64_t guest_us)
{
    uint64_t now_us = (uint64_t)clock_read_us(CLOCK_REALTIME);
    guest.ahead_us = guest_us > now_us ? guest_us - now_us : 0;
}

/* One to an order that we gave up on is no fault. */
static void on_answer(const struct init_frame *frame)
{
    struct wire wire = wire_of(frame->payload);
    if (frame->type == LINK_DONE && frame->tag == guest.clock_tag)
        note_time(wire_get_u64(&wire));
    if (frame->tag != guest.open_tag)
        return;
    guest.open_tag = 0;
    guest.is_done = frame->type == LINK_DONE;
    if (guest.is_done)
        guest.result = wire_get_u64(&wire);
    else
        wire_get_err(&wire, &guest.failure);
}

static int on_frame(const struct init_frame *frame)
{
    switch (frame->type) {
    case LINK_HELLO:
        guest.has_greeted = true;
        return 0;
    case LINK_DNS:
        send(guest.resolver.fd, frame->payload.data, frame->payload.length, 0);
        return 0;
    case LINK_DONE:
    case LINK_FAILED:
        on_answer(frame);
        return 0;
    default:
        return frame->type >= LINK_OPEN && frame->type <= LINK_RESET ? channels_handle(frame) : -1;
    }
}

static uint32_t send_order(enum link_type type, const struct buf *fields)
{
    uint32_t tag = ++guest.last_tag ?: ++guest.last_tag;
    link_send_buf(type, tag, fields ?: &(struct buf){0});
    return tag;
}

static void put_time(struct buf *fields)
{
    wire_put_u64(fields, guest.ahead_us);
    wire_put_u64(fields, (uint64_t)clock_read_us(CLOCK_REALTIME));
    guest.ahead_us = 0;
}

/* Its clock drifts from the host's, which stamps its files, and stands while the host sleeps. */
static void on_clock_due(struct timer *timer)
{
    OWNED_BUF fields = {0};
    put_time(&fields);
    guest.clock_tag = send_order(LINK_CLOCK, &fields);
    timer_start(timer, CLOCK_INTERVAL_MS);
}

int guest_keep_time(struct err *err)
{
    OWNED_BUF fields = {0};
    put_time(&fields);
    timer_start(&guest.clock, CLOCK_INTERVAL_MS);
    return guest_order(LINK_CLOCK, &fields, NULL, err);
}

void guest_disconnect(void)
{
    link_close();
    channels_drop_all();
    watch_close(&guest.resolver);
    if (guest.clock.on_due)
        timer_stop(&guest.clock);
}

int guest_connect(int link_fd, struct err *err)
{
    static const struct link_handlers handlers = {on_frame, guest_disconnect};
    guest.has_greeted = false;
    timer_init(&guest.clock, on_clock_due);
    channels_init(CHANNEL_SIDE_HOST, connect_outward);
    return link_open(link_fd, &handlers, err) ?: open_resolver(err);
}

void guest_turn(void)
{
    bool was_open = link_is_open();
    link_flush();
    if (link_is_open() == was_open)
        events_turn();
}

static int await(bool (*is_over)(void), uint64_t wait_ms, struct err *err)
{
    struct timer patience;
    timer_init(&patience, NULL);
    timer_start(&patience, wait_ms);
    while (!is_over() && link_is_open() && timer_is_running(&patience))
        guest_turn();
    timer_stop(&patience);
    if (is_over())
        return 0;
    if (!link_is_open())
        return err_set(err, ERR_UNAVAILABLE, "The VM has crashed.");
    return err_set(err, ERR_UNAVAILABLE,
                   "The VM has not answered for %u s. If that lasts, stop it with sandbox_control.",
                   (unsigned)(wait_ms / 1000));
}

static bool has_greeted(void)
{
    return guest.has_greeted;
}

int guest_await_hello(struct err *err)
{
    return await(has_greeted, VM_BOOT_WAIT_MS, err);
}

static bool has_answered(void)
{
    return guest.open_tag == 0;
}

int guest_order(enum link_type type, const struct buf *fields, uint64_t *out_result,
                struct err *err)
{
    guest.open_tag = send_order(type, fields);
    if (type == LINK_HOLD)
        link_cork();
    if (await(has_answered, VM_GUEST_WAIT_MS, err) < 0)
        return -1;
    if (!guest.is_done) {
        /* To the daemon, some codes say that nothing has run. */
        *err = guest.failure;
        err->code = err->code == ERR_UNSUPPORTED ? ERR_UNSUPPORTED : ERR_UNAVAILABLE;
        return -1;
    }
    if (out_result)
        *out_result = guest.result;
    return 0;
}
