/* DNS on the wire (RFC 1035), as far as a server of single addresses needs it. */
#pragma once

#include "runtime/network/address.h"

#define DNS_TYPE_A 1
#define DNS_TYPE_PTR 12
#define DNS_TYPE_AAAA 28

enum dns_code {
    DNS_OK = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
    DNS_NOT_IMPLEMENTED = 4,
};

struct dns_query {
    uint16_t id;
    uint16_t flags;
    /* Anything but DNS_OK is the answer, and then `name` is not set. */
    enum dns_code code;
    struct span question; /* points into the message; empty if it is malformed */
    uint16_t type;
    struct host_name name;
};

/* Returns -1 for what gets no answer at all. */
int dns_query_parse(struct span message, struct dns_query *out_query);

/* The size that every client takes, and more than any answer of ours. */
#define DNS_ANSWER_MAX_BYTES 512

struct dns_answer {
    uint8_t data[DNS_ANSWER_MAX_BYTES];
    size_t length;
};

/* `address` holds the 4 or 16 bytes of the query's type, or none for an answer with no record. */
void dns_answer_write(const struct dns_query *query, enum dns_code code, struct span address,
                      struct dns_answer *out_answer);
