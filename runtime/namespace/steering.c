#include "runtime/namespace/steering.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/base/wire.h"
#include "runtime/namespace/steering_messages.h"

/* What waits here is outside the sandbox's memory limit. */
#define BACKLOG 1024
#define NEST_BUFFER_BYTES (1024 * 1024)

int steering_raise_loopback(struct err *err)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    OWNED_FD fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0)
        return err_from_errno(err, "bring loopback up");
    return 0;
}

/* The kernel works within send(). Its first answer is the first error, or the acknowledgement. */
static int tell_kernel(int protocol, const struct buf *messages)
{
    struct {
        struct nlmsghdr header;
        struct nlmsgerr body;
    } answer;
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
    if (fd < 0 || send(fd, messages->data, messages->length, 0) < 0 ||
        recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
        return -1;
    errno = answer.header.nlmsg_type == NLMSG_ERROR ? -answer.body.error : EPROTO;
    return errno == 0 ? 0 : -1;
}

static int turn_on(int fd, int level, int option)
{
    return setsockopt(fd, level, option, &(int){1}, sizeof(int));
}

static int bind_to_resolver(int fd, int family, uint16_t port)
{
    struct steering_address address = steering_address_of(family, PLAN_RESOLVER_V4);
    if (family == AF_INET) {
        struct sockaddr_in name = {.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&name.sin_addr, address.bytes, sizeof(name.sin_addr));
        return turn_on(fd, SOL_IP, IP_TRANSPARENT) < 0
                   ? -1
                   : bind(fd, (struct sockaddr *)&name, sizeof(name));
    }
    struct sockaddr_in6 name = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&name.sin6_addr, address.bytes, sizeof(name.sin6_addr));
    return turn_on(fd, SOL_IPV6, IPV6_TRANSPARENT) < 0
               ? -1
               : bind(fd, (struct sockaddr *)&name, sizeof(name));
}

static int open_sockets(bool with_ipv6, struct steering_sockets *out_sockets, struct err *err)
{
    static const struct {
        int family;
        int type;
        uint16_t port;
    } kinds[PLAN_SOCKET_COUNT] = {
        [PLAN_SOCKET_DNS] = {AF_INET, SOCK_DGRAM, PLAN_RESOLVER_PORT},
        [PLAN_SOCKET_TCP_V4] = {AF_INET, SOCK_STREAM, PLAN_LISTENER_PORT},
        [PLAN_SOCKET_TCP_V6] = {AF_INET6, SOCK_STREAM, PLAN_LISTENER_PORT},
    };

    out_sockets->count = with_ipv6 ? PLAN_SOCKET_COUNT : PLAN_SOCKET_TCP_V6;
    for (size_t i = 0; i < out_sockets->count; i++) {
        int fd = socket(kinds[i].family, kinds[i].type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        out_sockets->fds[i] = fd;
        /* An accepted socket holds the port that was dialled, and inherits SO_REUSEADDR. That lets
         * the sandbox's own servers take the same port, or port 53, on 0.0.0.0. */
        if (fd < 0 || turn_on(fd, SOL_SOCKET, SO_REUSEADDR) < 0 ||
            bind_to_resolver(fd, kinds[i].family, kinds[i].port) < 0 ||
            (kinds[i].type == SOCK_STREAM && listen(fd, BACKLOG) < 0))
            return err_from_errno(err, "create the gateway's sockets");
    }
    return 0;
}

static int prepare_for_containers(const struct steering_sockets *sockets, struct err *err)
{
    /* The sandbox can set its own sysctls, by which the gateway's buffers would otherwise grow. */
    static const int options[] = {SO_RCVBUF, SO_SNDBUF};
    for (size_t i = PLAN_SOCKET_TCP_V4; i < sockets->count; i++)
        for (size_t j = 0; j < ARRAY_LENGTH(options); j++)
            if (setsockopt(sockets->fds[i], SOL_SOCKET, options[j], &(int){NEST_BUFFER_BYTES},
                           sizeof(int)) < 0)
                return err_from_errno(err, "size the gateway's buffers");

    /* A packet that is filtered while still on a bridge loses the socket that TPROXY gave it. */
    if (file_printf_at(AT_FDCWD, "/proc/sys/net/bridge/bridge-nf-call-iptables", err, "0") < 0 &&
        err->errnum != ENOENT)
        return -1;
    return 0;
}

int steering_apply(const struct steering *steering, bool nests,
                   struct steering_sockets *out_sockets, struct err *err)
{
    if (tell_kernel(NETLINK_ROUTE, &steering->routes) < 0)
        return err_from_errno(err, "add addresses and routes");
    if (tell_kernel(NETLINK_NETFILTER, nests ? &steering->nest_rules : &steering->rules) < 0)
        return err_from_errno(err, "add nftables rules%s",
                              nests ? " for containers, which need the module nft_fib_inet" : "");
    if (open_sockets(steering->has_ipv6, out_sockets, err) < 0)
        return -1;
    return nests ? prepare_for_containers(out_sockets, err) : 0;
}

void steering_free(struct steering *steering)
{
    buf_free(&steering->routes);
    buf_free(&steering->rules);
    buf_free(&steering->nest_rules);
}

void steering_put(struct buf *out, const struct steering *steering)
{
    wire_put_u8(out, steering->has_ipv6);
    wire_put_bytes(out, buf_span(&steering->routes));
    wire_put_bytes(out, buf_span(&steering->rules));
}

int steering_get(struct span bytes, struct steering *out_steering, struct err *err)
{
    struct wire wire = wire_of(bytes);
    out_steering->has_ipv6 = wire_get_u8(&wire);
    buf_append_span(&out_steering->routes, wire_get_bytes(&wire));
    buf_append_span(&out_steering->rules, wire_get_bytes(&wire));
    if (!wire_ok(&wire) || out_steering->routes.failed || out_steering->rules.failed)
        return err_set(err, ERR_INTERNAL, "The network's rules can't be read.");
    return 0;
}
