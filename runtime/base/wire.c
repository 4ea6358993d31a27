#include "runtime/base/wire.h"

#include <endian.h>

#include "runtime/base/text.h"

#define RETRY_AFTER_MAX_SECONDS 3600

void wire_put_u8(struct buf *out, uint8_t value)
{
    buf_append_byte(out, value);
}

void wire_put_u32(struct buf *out, uint32_t value)
{
    value = htobe32(value);
    buf_append(out, &value, sizeof(value));
}

void wire_put_u64(struct buf *out, uint64_t value)
{
    value = htobe64(value);
    buf_append(out, &value, sizeof(value));
}

void wire_put_bytes(struct buf *out, struct span bytes)
{
    if (bytes.length > UINT32_MAX)
        out->failed = true;
    wire_put_u32(out, (uint32_t)bytes.length);
    buf_append_span(out, bytes);
}

void wire_put_string(struct buf *out, const char *string)
{
    string = string ? string : "";
    wire_put_bytes(out, span_of(string, strlen(string) + 1));
}

void wire_put_err(struct buf *out, const struct err *err)
{
    wire_put_u8(out, (uint8_t)err->code);
    wire_put_u32(out, err->retry_after_seconds);
    wire_put_string(out, err->message);
}

struct span wire_take(struct wire *wire, size_t length)
{
    if (wire->failed || length > wire->rest.length) {
        wire->failed = true;
        return span_of("", 0);
    }
    struct span taken = span_slice(wire->rest, 0, length);
    wire->rest = span_slice(wire->rest, length, SIZE_MAX);
    return taken;
}

void wire_get_raw(struct wire *wire, void *out, size_t length)
{
    struct span taken = wire_take(wire, length);
    if (wire->failed)
        memset(out, 0, length);
    else
        memcpy(out, taken.data, length);
}

uint8_t wire_get_u8(struct wire *wire)
{
    uint8_t value;
    wire_get_raw(wire, &value, sizeof(value));
    return value;
}

uint32_t wire_get_u32(struct wire *wire)
{
    uint32_t value;
    wire_get_raw(wire, &value, sizeof(value));
    return be32toh(value);
}

uint64_t wire_get_u64(struct wire *wire)
{
    uint64_t value;
    wire_get_raw(wire, &value, sizeof(value));
    return be64toh(value);
}

struct span wire_get_bytes(struct wire *wire)
{
    return wire_take(wire, wire_get_u32(wire));
}

const char *wire_get_string(struct wire *wire)
{
    struct span bytes = wire_get_bytes(wire);
    if (bytes.length == 0 || strnlen((const char *)bytes.data, bytes.length) != bytes.length - 1) {
        wire->failed = true;
        return "";
    }
    return (const char *)bytes.data;
}

int wire_get_err(struct wire *wire, struct err *out_err)
{
    uint8_t code = wire_get_u8(wire);
    uint32_t retry_after_seconds = wire_get_u32(wire);
    const char *message = wire_get_string(wire);
    if (!wire_ok(wire) || code >= ERR_CODE_COUNT)
        return err_set(out_err, ERR_INTERNAL, "A peer reported an error that can't be read.");

    return err_set_retry(out_err, (enum err_code)code,
                         MIN(retry_after_seconds, RETRY_AFTER_MAX_SECONDS), "%s", message);
}

int wire_get_printable_err(struct wire *wire, struct err *out_err)
{
    OWNED_BUF message = {0};
    wire_get_err(wire, out_err);
    text_append_printable(&message, span_of_string(out_err->message));
    return err_reword(out_err, "%s", buf_string(&message));
}
