#include "runtime/gateway/dns.h"

#include <sys/socket.h>

#include "runtime/gateway/denial.h"
#include "runtime/gateway/dns_message.h"

#define QUERY_MAX_BYTES 4096
#define STREAM_IDLE_MS 10000
/* A name that is new takes a write to a file and to the kernel's map. Others cost next to nothing.
 */
#define NEW_NAMES_PER_SECOND 500
#define NEW_NAMES_BURST 4096

/* Programs ask for these in passing, and do as well without: reverse look-ups, and services. */
static bool is_incidental(const struct dns_query *query)
{
    const char *last_dot = strrchr(query->name.text, '.');
    return query->type == DNS_TYPE_PTR || query->name.text[0] == '_' ||
           (last_dot && strcmp(last_dot, ".arpa") == 0);
}

/* It is in the kernel's map on return. */
static int get_stand_in(struct tenant *tenant, const struct host_name *name, uint32_t *out_v4,
                        struct err *err)
{
    struct stand_in *stand_in = stand_ins_find_name(&tenant->stand_ins, name);
    if (!stand_in) {
        if (!rate_take(&tenant->new_names, NEW_NAMES_PER_SECOND, NEW_NAMES_BURST))
            return err_set(err, ERR_LIMIT, "The sandbox looks up more than %d new names a second.",
                           NEW_NAMES_PER_SECOND);
        uint32_t given_up;
        stand_in = stand_ins_add(&tenant->stand_ins, &tenant->id, name, &given_up);
        if (!stand_in)
            return err_set(err, ERR_LIMIT, "The sandbox has connections to %d names already.",
                           STAND_INS_MAX);
        if (given_up)
            egress_map_remove_stand_in(&tenant->entries, given_up);
    }
    *out_v4 = stand_in->v4;
    return egress_map_add_stand_in(&tenant->entries, tenant->access, stand_in, err);
}

/* `out_v4` stays as it is where the answer has no record. */
static enum dns_code look_up(struct tenant *tenant, const struct dns_query *query, uint32_t *out_v4)
{
    if (query->code != DNS_OK)
        return query->code;
    enum verdict verdict = access_check_name(tenant->access, &query->name, 0);
    if (verdict != VERDICT_ALLOWED) {
        if (!is_incidental(query))
            denial_report_verdict(tenant, query->name.text, 0, verdict);
        return DNS_NO_SUCH_NAME;
    }

    bool has_record = query->type == DNS_TYPE_A ||
                      (query->type == DNS_TYPE_AAAA && tenant->sockets[PLAN_SOCKET_TCP_V6]);
    struct err err;
    if (has_record && get_stand_in(tenant, &query->name, out_v4, &err) < 0) {
        denial_report(tenant, query->name.text, 0, DENIAL_LIMIT, err.message);
        return DNS_SERVER_FAILURE;
    }
    return DNS_OK;
}

static void answer_query(struct tenant *tenant, const struct dns_query *query,
                         struct dns_answer *out_answer)
{
    uint32_t v4 = 0;
    enum dns_code code = look_up(tenant, query, &v4);
    /* The twin ends in the IPv4 address. */
    struct address twin = stand_in_twin(v4);
    size_t length = query->type == DNS_TYPE_A ? sizeof(v4) : sizeof(twin.bytes);
    if (code != DNS_OK || v4 == 0)
        length = 0;
    dns_answer_write(query, code, span_of(twin.bytes + sizeof(twin.bytes) - length, length),
                     out_answer);
}

int dns_serve_datagram(struct tenant *tenant, int fd)
{
    uint8_t message[QUERY_MAX_BYTES];
    struct sockaddr_storage sender;
    socklen_t sender_length = sizeof(sender);
    ssize_t length = recvfrom(fd, message, sizeof(message), MSG_DONTWAIT,
                              (struct sockaddr *)&sender, &sender_length);
    if (length < 0)
        return -1;

    struct dns_query query;
    struct dns_answer answer;
    if (dns_query_parse(span_of(message, (size_t)length), &query) == 0) {
        answer_query(tenant, &query, &answer);
        sendto(fd, answer.data, answer.length, MSG_DONTWAIT, (struct sockaddr *)&sender,
               sender_length);
    }
    return 0;
}

static int read_exactly(struct socket *client, void *out, size_t size, int64_t deadline_ms)
{
    for (size_t done = 0; done < size;) {
        ssize_t length = socket_read(client, (uint8_t *)out + done, size - done, deadline_ms);
        if (length <= 0)
            return -1;
        done += (size_t)length;
    }
    return 0;
}

static int serve_framed(struct tenant *tenant, struct socket *client)
{
    int64_t deadline_ms = clock_monotonic_ms() + STREAM_IDLE_MS;
    uint16_t prefix;
    uint8_t message[QUERY_MAX_BYTES];
    struct dns_query query;
    if (read_exactly(client, &prefix, sizeof(prefix), deadline_ms) < 0)
        return -1;
    size_t length = ntohs(prefix);
    if (length > sizeof(message) || read_exactly(client, message, length, deadline_ms) < 0 ||
        dns_query_parse(span_of(message, length), &query) < 0 || query.code == DNS_FORMAT_ERROR)
        return -1;

    struct dns_answer answer;
    answer_query(tenant, &query, &answer);
    prefix = htons((uint16_t)answer.length);
    memcpy(message, &prefix, sizeof(prefix));
    memcpy(message + sizeof(prefix), answer.data, answer.length);
    return socket_write_all(client, span_of(message, sizeof(prefix) + answer.length), deadline_ms);
}

void dns_serve_stream(struct tenant *tenant, struct socket *client)
{
    while (serve_framed(tenant, client) == 0)
        continue;
}
