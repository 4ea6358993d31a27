/*
 * In the words of nft(8), with each IPv4 address standing for its IPv6 twin too:
 *
 *     table inet paddock {
 *         chain inside {
 *             ip daddr { 198.18.0.2, 127.0.0.0/8 } accept
 *             ip daddr 198.18.0.1 udp dport 53 accept
 *         }
 *         chain steer {
 *             type filter hook prerouting priority mangle; policy drop
 *             jump inside
 *             meta l4proto tcp tproxy to 198.18.0.1:4 accept
 *         }
 *         chain refuse {
 *             type filter hook output priority mangle; policy drop
 *             meta l4proto tcp accept
 *             jump inside
 *         }
 *     }
 *
 * Where the sandbox may make containers, whatever subnets it gives them are its own too:
 *
 *     inside:  meta nfproto ipv4 fib daddr type { local, broadcast } accept
 *     steer:   meta nfproto ipv4 fib daddr oif != { 0, lo } accept
 *     refuse:  oif != lo accept
 *
 * TPROXY rewrites nothing, so it needs no connection tracking. A drop on the way out fails the
 * sender's call with EPERM, which an ICMP error would do only for a connected socket, and later.
 */
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include <libmnl/libmnl.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/rtnetlink.h>

#include "runtime/namespace/steering_messages.h"

#define TABLE "paddock"
#define CHAIN_INSIDE "inside"
#define CHAIN_STEER "steer"
#define CHAIN_REFUSE "refuse"
#define PRIORITY_MANGLE (-150)

/* A failed allocation marks `out`, and the rest does nothing. */
struct batch {
    struct buf *out;
    struct nftnl_rule *rule; /* in the making */
    size_t last_offset;
    _Alignas(struct nlmsghdr) char room[STEERING_MESSAGE_MAX];
};

static bool exists(struct batch *batch, const void *allocated)
{
    batch->out->failed |= !allocated;
    return allocated;
}

static struct nlmsghdr *begin_message(struct batch *batch, uint16_t type)
{
    return nftnl_nlmsg_build_hdr(batch->room, type, NFPROTO_INET, NLM_F_CREATE | NLM_F_APPEND, 0);
}

static void put_message(struct batch *batch, const struct nlmsghdr *message)
{
    batch->last_offset = batch->out->length;
    buf_append(batch->out, message, message->nlmsg_len);
}

static void put_table(struct batch *batch)
{
    struct nlmsghdr *message = begin_message(batch, NFT_MSG_NEWTABLE);
    mnl_attr_put_strz(message, NFTA_TABLE_NAME, TABLE);
    put_message(batch, message);
}

#define NO_HOOK NF_INET_NUMHOOKS

static void put_chain(struct batch *batch, const char *name, enum nf_inet_hooks hook)
{
    struct nftnl_chain *chain = nftnl_chain_alloc();
    if (!exists(batch, chain))
        return;
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, name);
    if (hook != NO_HOOK) {
        nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, hook);
        nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, PRIORITY_MANGLE);
        nftnl_chain_set_u32(chain, NFTNL_CHAIN_POLICY, NF_DROP);
    }
    struct nlmsghdr *message = begin_message(batch, NFT_MSG_NEWCHAIN);
    nftnl_chain_nlmsg_build_payload(message, chain);
    nftnl_chain_free(chain);
    put_message(batch, message);
}

/* Adds an expression to the rule in the making, which owns it. NULL without memory. */
static struct nftnl_expr *add(struct batch *batch, const char *kind)
{
    batch->rule = batch->rule ?: nftnl_rule_alloc();
    struct nftnl_expr *expression = batch->rule ? nftnl_expr_alloc(kind) : NULL;
    if (exists(batch, expression))
        nftnl_rule_add_expr(batch->rule, expression);
    return expression;
}

static void compare(struct batch *batch, enum nft_cmp_ops operation, const void *value,
                    uint32_t length)
{
    struct nftnl_expr *cmp = add(batch, "cmp");
    if (!cmp)
        return;
    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_OP, operation);
    nftnl_expr_set(cmp, NFTNL_EXPR_CMP_DATA, value, length);
}

static void load_meta(struct batch *batch, enum nft_meta_keys key)
{
    struct nftnl_expr *meta = add(batch, "meta");
    if (!meta)
        return;
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_KEY, key);
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_DREG, NFT_REG_1);
}

static void match_meta(struct batch *batch, enum nft_meta_keys key, uint8_t value)
{
    load_meta(batch, key);
    compare(batch, NFT_CMP_EQ, &value, sizeof(value));
}

static void match_payload(struct batch *batch, enum nft_payload_bases base, uint32_t offset,
                          const void *value, uint32_t length)
{
    struct nftnl_expr *payload = add(batch, "payload");
    if (!payload)
        return;
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_BASE, base);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_OFFSET, offset);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_LEN, length);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1);
    compare(batch, NFT_CMP_EQ, value, length);
}

static uint8_t protocol_of(int family)
{
    return family == AF_INET ? NFPROTO_IPV4 : NFPROTO_IPV6;
}

/* A short `prefix` matches all that start with it. */
static void match_destination(struct batch *batch, int family, struct steering_address prefix)
{
    match_meta(batch, NFT_META_NFPROTO, protocol_of(family));
    match_payload(batch, NFT_PAYLOAD_NETWORK_HEADER,
                  family == AF_INET ? offsetof(struct ip, ip_dst)
                                    : offsetof(struct ip6_hdr, ip6_dst),
                  prefix.bytes, prefix.length);
}

static void load(struct batch *batch, enum nft_registers target, const void *value, uint32_t length)
{
    struct nftnl_expr *immediate = add(batch, "immediate");
    if (!immediate)
        return;
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_DREG, target);
    nftnl_expr_set(immediate, NFTNL_EXPR_IMM_DATA, value, length);
}

static void hand_to_listener(struct batch *batch, int family)
{
    struct steering_address address = steering_address_of(family, PLAN_RESOLVER_V4);
    uint16_t port = htons(PLAN_LISTENER_PORT);
    load(batch, NFT_REG_1, address.bytes, address.length);
    load(batch, NFT_REG_2, &port, sizeof(port));

    struct nftnl_expr *tproxy = add(batch, "tproxy");
    if (!tproxy)
        return;
    nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_FAMILY, protocol_of(family));
    nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_REG_ADDR, NFT_REG_1);
    nftnl_expr_set_u32(tproxy, NFTNL_EXPR_TPROXY_REG_PORT, NFT_REG_2);
}

/* Ends the rule in the making with a jump to `target`, or without one with `accept`. */
static void put_rule(struct batch *batch, const char *chain, const char *target)
{
    struct nftnl_expr *verdict = add(batch, "immediate");
    if (verdict) {
        nftnl_expr_set_u32(verdict, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
        nftnl_expr_set_u32(verdict, NFTNL_EXPR_IMM_VERDICT,
                           target ? (uint32_t)NFT_JUMP : NF_ACCEPT);
        if (target)
            nftnl_expr_set_str(verdict, NFTNL_EXPR_IMM_CHAIN, target);
        nftnl_rule_set_str(batch->rule, NFTNL_RULE_TABLE, TABLE);
        nftnl_rule_set_str(batch->rule, NFTNL_RULE_CHAIN, chain);

        struct nlmsghdr *message = begin_message(batch, NFT_MSG_NEWRULE);
        nftnl_rule_nlmsg_build_payload(message, batch->rule);
        put_message(batch, message);
    }
    if (batch->rule)
        nftnl_rule_free(TAKE(batch->rule));
}

static void put_inside(struct batch *batch)
{
    const struct {
        int family;
        struct steering_address prefix;
    } own[] = {
        {AF_INET, {{IN_LOOPBACKNET}, 1}},
        {AF_INET, steering_address_of(AF_INET, PLAN_SANDBOX_V4)},
        {AF_INET6, {{[15] = 1}, 16}},
        {AF_INET6, steering_address_of(AF_INET6, PLAN_SANDBOX_V4)},
    };
    put_chain(batch, CHAIN_INSIDE, NO_HOOK);
    for (size_t i = 0; i < ARRAY_LENGTH(own); i++) {
        match_destination(batch, own[i].family, own[i].prefix);
        put_rule(batch, CHAIN_INSIDE, NULL);
    }

    uint16_t port = htons(PLAN_RESOLVER_PORT);
    match_destination(batch, AF_INET, steering_address_of(AF_INET, PLAN_RESOLVER_V4));
    match_meta(batch, NFT_META_L4PROTO, IPPROTO_UDP);
    match_payload(batch, NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(struct udphdr, uh_dport), &port,
                  sizeof(port));
    put_rule(batch, CHAIN_INSIDE, NULL);
}

static void look_up_route(struct batch *batch, enum nft_fib_result result)
{
    match_meta(batch, NFT_META_NFPROTO, NFPROTO_IPV4);
    struct nftnl_expr *fib = add(batch, "fib");
    if (!fib)
        return;
    nftnl_expr_set_u32(fib, NFTNL_EXPR_FIB_FLAGS, NFTA_FIB_F_DADDR);
    nftnl_expr_set_u32(fib, NFTNL_EXPR_FIB_RESULT, result);
    nftnl_expr_set_u32(fib, NFTNL_EXPR_FIB_DREG, NFT_REG_1);
}

/* Ends the rule in the making, which has loaded an interface's index. */
static void accept_unless_loopback(struct batch *batch, const char *chain)
{
    compare(batch, NFT_CMP_NEQ, &(uint32_t){0}, sizeof(uint32_t));
    compare(batch, NFT_CMP_NEQ, &(uint32_t){STEERING_LOOPBACK_INDEX}, sizeof(uint32_t));
    put_rule(batch, chain, NULL);
}

static void put_containers(struct batch *batch)
{
    /* The type comes from table `local` alone, so our route of all addresses doesn't count. */
    static const uint32_t types[] = {RTN_LOCAL, RTN_BROADCAST};
    for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
        look_up_route(batch, NFT_FIB_RESULT_ADDRTYPE);
        compare(batch, NFT_CMP_EQ, &types[i], sizeof(types[i]));
        put_rule(batch, CHAIN_INSIDE, NULL);
    }

    look_up_route(batch, NFT_FIB_RESULT_OIF);
    accept_unless_loopback(batch, CHAIN_STEER);
    load_meta(batch, NFT_META_OIF);
    accept_unless_loopback(batch, CHAIN_REFUSE);
}

static void put_steering(struct batch *batch, int family)
{
    match_meta(batch, NFT_META_NFPROTO, protocol_of(family));
    match_meta(batch, NFT_META_L4PROTO, IPPROTO_TCP);
    hand_to_listener(batch, family);
    put_rule(batch, CHAIN_STEER, NULL);
}

void steering_put_rules(struct buf *out, bool with_ipv6, bool nests)
{
    struct batch batch = {.out = out};
    put_message(&batch, nftnl_batch_begin(batch.room, 0));
    put_table(&batch);
    put_inside(&batch);
    put_chain(&batch, CHAIN_STEER, NF_INET_PRE_ROUTING);
    put_chain(&batch, CHAIN_REFUSE, NF_INET_LOCAL_OUT);
    if (nests)
        put_containers(&batch);

    put_rule(&batch, CHAIN_STEER, CHAIN_INSIDE);
    put_steering(&batch, AF_INET);
    if (with_ipv6)
        put_steering(&batch, AF_INET6);

    match_meta(&batch, NFT_META_L4PROTO, IPPROTO_TCP);
    put_rule(&batch, CHAIN_REFUSE, NULL);
    put_rule(&batch, CHAIN_REFUSE, CHAIN_INSIDE);

    /* Older kernels don't acknowledge the batch's end. */
    if (!out->failed)
        ((struct nlmsghdr *)(out->data + batch.last_offset))->nlmsg_flags |= NLM_F_ACK;
    put_message(&batch, nftnl_batch_end(batch.room, 0));
}
