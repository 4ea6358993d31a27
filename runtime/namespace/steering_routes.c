/*
 * In the words of ip(8):
 *
 *     address add 198.18.0.2/32 dev lo
 *     route add local default dev lo src 198.18.0.2 table default
 *
 * and the same for IPv6. Without an address outside 127/8, look-ups with AI_ADDRCONFIG would find
 * nothing. In table `main`, the route would make every address count as the sandbox's own, and a
 * port that a nested container publishes would capture outbound connections.
 */
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "runtime/namespace/steering_messages.h"

static struct nlmsghdr *begin(void *room, uint16_t type, uint16_t flags)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(room);
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_CREATE | flags;
    return message;
}

static void put_address(struct buf *out, uint8_t family)
{
    _Alignas(struct nlmsghdr) char room[STEERING_MESSAGE_MAX] = {0};
    struct steering_address own = steering_address_of(family, PLAN_SANDBOX_V4);
    struct nlmsghdr *message = begin(room, RTM_NEWADDR, 0);
    struct ifaddrmsg *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));
    *header = (struct ifaddrmsg){.ifa_family = family,
                                 .ifa_prefixlen = (uint8_t)(own.length * 8),
                                 .ifa_index = STEERING_LOOPBACK_INDEX};
    mnl_attr_put(message, IFA_LOCAL, own.length, own.bytes);
    /* A tentative address could not yet be a route's source. */
    mnl_attr_put_u32(message, IFA_FLAGS, IFA_F_NODAD | IFA_F_NOPREFIXROUTE);
    buf_append(out, message, message->nlmsg_len);
}

static void put_route(struct buf *out, uint8_t family, uint16_t flags)
{
    _Alignas(struct nlmsghdr) char room[STEERING_MESSAGE_MAX] = {0};
    struct steering_address own = steering_address_of(family, PLAN_SANDBOX_V4);
    struct nlmsghdr *message = begin(room, RTM_NEWROUTE, flags);
    struct rtmsg *header = mnl_nlmsg_put_extra_header(message, sizeof(*header));
    /* IPv6 never looks in table `default`. */
    *header = (struct rtmsg){.rtm_family = family,
                             .rtm_table = family == AF_INET ? RT_TABLE_DEFAULT : RT_TABLE_MAIN,
                             .rtm_protocol = RTPROT_STATIC,
                             .rtm_scope = RT_SCOPE_HOST,
                             .rtm_type = RTN_LOCAL};
    mnl_attr_put_u32(message, RTA_OIF, STEERING_LOOPBACK_INDEX);
    mnl_attr_put(message, RTA_PREFSRC, own.length, own.bytes);
    buf_append(out, message, message->nlmsg_len);
}

void steering_put_routes(struct buf *out, bool with_ipv6)
{
    if (with_ipv6) {
        put_address(out, AF_INET6);
        put_route(out, AF_INET6, 0);
    }
    put_address(out, AF_INET);
    put_route(out, AF_INET, NLM_F_ACK);
}
