/* Each connection that is steered here becomes a channel, which the host dials again. */
#include <fcntl.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/namespace/steering.h"
#include "runtime/pid1/listener.h"
#include "runtime/pid1/ports.h"
#include "runtime/vm/channels.h"
#include "runtime/vm/guest/guest.h"
#include "runtime/vm/initramfs.h"

#define WAITING_MAX 256
#define LOOK_UP_WAIT_MS 5000

/* A connection to a stand-in that the gateway must first be reminded of. */
struct waiting {
    int fd;
    uint32_t v4;
};

static struct {
    struct listener listeners[PLAN_SOCKET_COUNT - PLAN_SOCKET_TCP_V4];
    struct waiting waiting[WAITING_MAX];
    size_t waiting_count;
    struct timer patience;
} outbound;

/* Where it was dialled to. It points into `name`. */
static struct span destination_of(int fd, union ports_address *name)
{
    *name = (union ports_address){0};
    getsockname(fd, &name->any, &(socklen_t){sizeof(*name)});
    return name->any.sa_family == AF_INET6 ? span_of(&name->v6.sin6_addr, sizeof(struct in6_addr))
                                           : span_of(&name->v4.sin_addr, sizeof(struct in_addr));
}

static void carry(int fd)
{
    union ports_address name;
    OWNED_BUF target = {0};
    struct err ignored;
    wire_put_u8(&target, LINK_TO_ADDRESS);
    wire_put_bytes(&target, destination_of(fd, &name));
    wire_put_u32(&target, ntohs(name.v4.sin_port));
    channel_open(fd, &target, NULL, NULL, &ignored);
}

static void release(bool all)
{
    size_t kept = 0;
    for (size_t i = 0; i < outbound.waiting_count; i++) {
        if (!all && resolver_doubts(outbound.waiting[i].v4, false))
            outbound.waiting[kept++] = outbound.waiting[i];
        else
            carry(outbound.waiting[i].fd);
    }
    outbound.waiting_count = kept;
}

void outbound_release(void)
{
    release(false);
}

static void on_patience_over(UNUSED struct timer *timer)
{
    release(true);
}

static void on_accepted(int fd)
{
    /* A stand-in's IPv6 twin ends in it. */
    union ports_address name;
    struct span address = destination_of(fd, &name);
    struct wire last = wire_of(span_slice(address, address.length - sizeof(uint32_t), SIZE_MAX));
    uint32_t v4 = wire_get_u32(&last);
    if (outbound.waiting_count < WAITING_MAX && resolver_doubts(v4, true)) {
        outbound.waiting[outbound.waiting_count++] = (struct waiting){fd, v4};
        timer_start(&outbound.patience, LOOK_UP_WAIT_MS);
    } else {
        carry(fd);
    }
}

int outbound_start(struct err *err)
{
    OWNED_BUF text = {0};
    CLEANUP(steering_free) struct steering steering = {0};
    struct steering_sockets sockets;
    if (file_read_at(AT_FDCWD, "/" INITRAMFS_STEERING, MIB, &text, err) < 0 ||
        steering_get(buf_span(&text), &steering, err) < 0 || steering_raise_loopback(err) < 0 ||
        steering_apply(&steering, false, &sockets, err) < 0)
        return -1;

    timer_init(&outbound.patience, on_patience_over);
    struct listener *listener = outbound.listeners;
    for (size_t i = PLAN_SOCKET_TCP_V4; i < sockets.count; i++)
        if (listener_start(listener++, sockets.fds[i], on_accepted) < 0)
            return err_from_errno(err, "listen for the sandbox's connections");
    return resolver_start(sockets.fds[PLAN_SOCKET_DNS], err);
}
