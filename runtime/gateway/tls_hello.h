/* Finds the server's name in a TLS ClientHello (RFC 8446, 4.1.2; RFC 6066, 3). */
#pragma once

#include "runtime/network/address.h"

enum tls_hello {
    TLS_HELLO_INCOMPLETE,
    TLS_HELLO_MALFORMED, /* also one that a server could read another name from than we do */
    TLS_HELLO_NAMELESS,
    TLS_HELLO_NAMED, /* only this sets `out_name` */
};

/* `records` is all that the client has sent. The hello may be spread over any number of them. */
enum tls_hello tls_hello_parse(struct span records, struct host_name *out_name);
