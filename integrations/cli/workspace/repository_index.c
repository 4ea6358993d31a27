#include "integrations/cli/workspace/repository_index.h"

#include "runtime/base/wire.h"

#define SIGNATURE 0x44495243 /* DIRC */
#define BYTES_BEFORE_MODE 24
#define BYTES_AFTER_MODE 12
#define EXTENDED_BIT 0x40
#define STAGE_BITS 0x30
#define ALIGNMENT 8

/* In version 4 a path starts as the one before, less so many bytes. */
static size_t get_strip_count(struct wire *wire, size_t max)
{
    uint8_t byte = wire_get_u8(wire);
    size_t count = byte & 0x7F;
    while ((byte & 0x80) && count <= max) {
        byte = wire_get_u8(wire);
        count = (count + 1) << 7 | (byte & 0x7F);
    }
    wire->failed |= count > max;
    return MIN(count, max);
}

static void list_entry(struct wire *wire, uint32_t version, size_t oid_bytes, struct buf *path,
                       struct buf *out)
{
    size_t start_length = wire->rest.length;
    wire_take(wire, BYTES_BEFORE_MODE);
    wire_put_u32(out, wire_get_u32(wire));
    wire_take(wire, BYTES_AFTER_MODE);
    buf_append_span(out, wire_take(wire, oid_bytes));
    uint8_t flags = wire_get_u8(wire);
    wire_take(wire, flags & EXTENDED_BIT ? 3 : 1);
    wire_put_u8(out, flags & STAGE_BITS);

    buf_truncate(path, version == 4 ? path->length - get_strip_count(wire, path->length) : 0);
    buf_append_span(path,
                    wire_take(wire, strnlen((const char *)wire->rest.data, wire->rest.length)));
    wire_take(wire, version == 4 ? 1 : ALIGNMENT - (start_length - wire->rest.length) % ALIGNMENT);
    wire_put_bytes(out, buf_span(path));
}

int index_list_staged(struct span index, size_t oid_bytes, size_t max_bytes, struct buf *out)
{
    if (index.length == 0)
        return 0;
    struct wire wire = wire_of(index);
    uint32_t signature = wire_get_u32(&wire);
    uint32_t version = wire_get_u32(&wire);
    if (signature != SIGNATURE || version < 2 || version > 4)
        return -1;

    OWNED_BUF path = {0};
    for (uint32_t left = wire_get_u32(&wire); left > 0; left--) {
        list_entry(&wire, version, oid_bytes, &path, out);
        if (!wire_ok(&wire) || path.failed || out->failed || out->length > max_bytes)
            return -1;
    }
    return wire_ok(&wire) ? 0 : -1;
}
