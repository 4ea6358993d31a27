#include "runtime/layers/protocol.h"

#include "runtime/base/path.h"

void layers_request_put(struct buf *out, const struct layers_request *request)
{
    wire_put_u8(out, request->operation);
    wire_put_u32(out, request->flags);
    wire_put_string(out, request->path);
    wire_put_string(out, request->except);
    wire_put_string(out, request->base);
    wire_put_string(out, request->user);
    wire_put_u32(out, request->max_changes);
    wire_put_u64(out, request->max_bytes);
}

int layers_request_get(struct span packet, struct layers_request *out, struct err *err)
{
    struct wire wire = wire_of(packet);
    out->operation = wire_get_u8(&wire);
    out->flags = wire_get_u32(&wire);
    out->path = wire_get_string(&wire);
    out->except = wire_get_string(&wire);
    out->base = wire_get_string(&wire);
    out->user = wire_get_string(&wire);
    out->max_changes = wire_get_u32(&wire);
    out->max_bytes = wire_get_u64(&wire);
    out->input_fd = -1;
    if (!wire_ok(&wire) || out->operation >= LAYERS_OPERATION_COUNT ||
        !path_is_within(out->path, out->base))
        return err_set(err, ERR_INTERNAL, LAYERS_PROGRAM " got a malformed request.");
    return 0;
}

void layers_change_put(struct buf *out, const struct change *change)
{
    wire_put_string(out, change->path);
    wire_put_u8(out, (uint8_t)change->kind);
    wire_put_u8(out, (uint8_t)change->type);
    wire_put_u32(out, change->mode);
    wire_put_u64(out, change->size);
    wire_put_u8(out, change->has_hash);
    if (change->has_hash)
        buf_append(out, change->hash, sizeof(change->hash));
}

static bool is_clean(const char *path)
{
    OWNED_BUF clean = {0};
    path_clean(&clean, "", path);
    return strcmp(path, "/") == 0 || (clean.length > 0 && strcmp(path, buf_string(&clean)) == 0);
}

int layers_change_get(struct wire *wire, struct change *out)
{
    *out = (struct change){.path = (char *)wire_get_string(wire)};
    uint8_t kind = wire_get_u8(wire);
    uint8_t type = wire_get_u8(wire);
    out->mode = wire_get_u32(wire);
    out->size = wire_get_u64(wire);
    out->has_hash = wire_get_u8(wire) != 0;
    if (out->has_hash)
        wire_get_raw(wire, out->hash, sizeof(out->hash));
    if (!wire_ok(wire) || kind >= CHANGE_KIND_COUNT || type >= CHANGE_TYPE_COUNT ||
        out->mode > 07777 || out->size > INT64_MAX || strlen(out->path) >= LAYERS_PATH_MAX ||
        !is_clean(out->path))
        return -1;
    out->kind = kind;
    out->type = type;
    return 0;
}

void layers_end_put(struct buf *out, const struct layers_end *end)
{
    wire_put_u64(out, end->total);
    wire_put_u8(out, end->is_partial);
    wire_put_u8(out, end->has_digest);
    buf_append(out, end->digest, sizeof(end->digest));
    wire_put_u64(out, end->size_bytes);
    wire_put_u64(out, end->lost_owners);
    wire_put_u64(out, end->lost_attributes);
    wire_put_u64(out, end->lost_entries);
}

int layers_end_get(struct wire *wire, struct layers_end *out)
{
    out->total = wire_get_u64(wire);
    out->is_partial = wire_get_u8(wire) != 0;
    out->has_digest = wire_get_u8(wire) != 0;
    wire_get_raw(wire, out->digest, sizeof(out->digest));
    out->size_bytes = wire_get_u64(wire);
    out->lost_owners = wire_get_u64(wire);
    out->lost_attributes = wire_get_u64(wire);
    out->lost_entries = wire_get_u64(wire);
    return wire_ok(wire) && out->total <= UINT32_MAX && out->size_bytes <= INT64_MAX ? 0 : -1;
}

static int rank(char byte)
{
    return byte == '\0' ? -1 : byte == '/' ? 0 : (uint8_t)byte;
}

int layers_path_compare(const char *a, const char *b)
{
    for (; *a != '\0' && *a == *b; a++)
        b++;
    return rank(*a) - rank(*b);
}
