#include "runtime/gateway/tls_hello.h"

#include "runtime/base/wire.h"

#define RECORD_HANDSHAKE 22
#define RECORD_MAX_BYTES (16 * KIB)
#define VERSION_MAJOR 3
#define MESSAGE_CLIENT_HELLO 1
#define MESSAGE_HEADER_BYTES 4
#define VERSION_AND_RANDOM_BYTES 34
#define EXTENSION_SERVER_NAME 0
#define NAME_TYPE_HOST 0
/* One with post-quantum keys has under 2 KiB. */
#define HELLO_MAX_BYTES (16 * KIB)

static size_t get_number(struct wire *wire, size_t width)
{
    size_t number = 0;
    while (width-- > 0)
        number = number << 8 | wire_get_u8(wire);
    return number;
}

static struct wire get_part(struct wire *wire, size_t length)
{
    wire->failed |= length > wire->rest.length;
    struct wire part = {span_slice(wire->rest, 0, length), wire->failed};
    wire->rest = span_slice(wire->rest, length, SIZE_MAX);
    return part;
}

/* A part that has its length, of `width` bytes, in front. */
static struct wire get_vector(struct wire *wire, size_t width)
{
    return get_part(wire, get_number(wire, width));
}

static bool is_used_up(const struct wire *wire)
{
    return wire_ok(wire) && wire->rest.length == 0;
}

static int get_server_name(struct wire *extension, struct host_name *out_name)
{
    struct wire names = get_vector(extension, 2);
    uint8_t type = wire_get_u8(&names);
    struct wire name = get_vector(&names, 2);
    if (type != NAME_TYPE_HOST || !is_used_up(&names) || !is_used_up(extension))
        return -1;
    struct err err;
    return host_name_parse(name.rest, out_name, &err);
}

static enum tls_hello parse_body(struct wire *body, struct host_name *out_name)
{
    get_part(body, VERSION_AND_RANDOM_BYTES);
    get_vector(body, 1); /* the session's id */
    get_vector(body, 2); /* cipher suites */
    get_vector(body, 1); /* compression methods */
    if (is_used_up(body))
        return TLS_HELLO_NAMELESS;
    struct wire extensions = get_vector(body, 2);
    if (!is_used_up(body))
        return TLS_HELLO_MALFORMED;

    struct host_name name;
    bool named = false;
    while (extensions.rest.length > 0) {
        size_t type = get_number(&extensions, 2);
        struct wire extension = get_vector(&extensions, 2);
        if (!wire_ok(&extensions))
            return TLS_HELLO_MALFORMED;
        if (type != EXTENSION_SERVER_NAME)
            continue;
        if (named || get_server_name(&extension, &name) < 0)
            return TLS_HELLO_MALFORMED;
        named = true;
    }
    if (!named)
        return TLS_HELLO_NAMELESS;
    *out_name = name;
    return TLS_HELLO_NAMED;
}

enum tls_hello tls_hello_parse(struct span records, struct host_name *out_name)
{
    uint8_t joined[MESSAGE_HEADER_BYTES + HELLO_MAX_BYTES];
    size_t joined_bytes = 0;
    for (struct wire input = wire_of(records);;) {
        uint8_t type = wire_get_u8(&input);
        size_t version = get_number(&input, 2);
        size_t record_bytes = get_number(&input, 2);
        if (!wire_ok(&input))
            return TLS_HELLO_INCOMPLETE;
        if (type != RECORD_HANDSHAKE || version >> 8 != VERSION_MAJOR || record_bytes == 0 ||
            record_bytes > RECORD_MAX_BYTES)
            return TLS_HELLO_MALFORMED;

        /* A record that is cut short still shows whether it starts a hello. */
        struct span piece = get_part(&input, record_bytes).rest;
        piece = span_slice(piece, 0, sizeof(joined) - joined_bytes);
        memcpy(joined + joined_bytes, piece.data, piece.length);
        joined_bytes += piece.length;
        if (joined_bytes < MESSAGE_HEADER_BYTES)
            continue;

        struct wire message = wire_of(span_of(joined, joined_bytes));
        uint8_t message_type = wire_get_u8(&message);
        size_t hello_bytes = get_number(&message, 3);
        if (message_type != MESSAGE_CLIENT_HELLO || hello_bytes > HELLO_MAX_BYTES)
            return TLS_HELLO_MALFORMED;
        struct wire body = get_part(&message, hello_bytes);
        if (wire_ok(&body))
            return parse_body(&body, out_name);
    }
}
