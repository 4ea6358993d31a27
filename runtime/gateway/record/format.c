#include "runtime/gateway/record/format.h"

#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#define MAGIC "paddock-recording\n"
#define MAGIC_BYTES (sizeof(MAGIC) - 1)
#define FRAME_HEADER_BYTES 9
/* The list of pieces of the largest body that the config allows takes half of this. */
#define RESPONSE_MAX_BYTES (16 * MIB)

struct frame {
    uint8_t kind;
    uint32_t length;
    uint32_t checksum;
};

static uint32_t checksum_of(struct span payload)
{
    return (uint32_t)crc32_z(0, payload.data, payload.length);
}

void recording_put_header(struct buf *out, const char *owner)
{
    buf_append_string(out, MAGIC);
    wire_put_u32(out, RECORDING_VERSION);
    wire_put_string(out, owner);
}

void recording_put_frame(struct buf *out, enum frame_kind kind, struct span payload)
{
    wire_put_u8(out, (uint8_t)kind);
    wire_put_u32(out, (uint32_t)payload.length);
    wire_put_u32(out, checksum_of(payload));
    buf_append_span(out, payload);
}

void recording_put_response(struct buf *out, const struct kept_response *response)
{
    OWNED_BUF payload = {0};
    buf_append(&payload, response->key.bytes, sizeof(response->key.bytes));
    wire_put_string(&payload, response->host.text);
    wire_put_u32(&payload, response->port);
    wire_put_u8(&payload, response->flags);
    wire_put_u64(&payload, response->length);
    wire_put_bytes(&payload, response->head);
    wire_put_bytes(&payload, response->trailers);
    wire_put_bytes(&payload, response->pieces);
    recording_put_frame(out, FRAME_RESPONSE, buf_span(&payload));
    out->failed |= payload.failed;
}

int recording_read_header(int fd, struct recording_header *out_header, struct err *err)
{
    uint8_t data[MAGIC_BYTES + 2 * sizeof(uint32_t) + RECORDING_OWNER_MAX + 1];
    ssize_t length = pread(fd, data, sizeof(data), 0);
    if (length < 0)
        return err_from_errno(err, "read the recording");

    struct wire wire = wire_of(span_of(data, (size_t)length));
    char magic[MAGIC_BYTES];
    wire_get_raw(&wire, magic, sizeof(magic));
    uint32_t version = wire_get_u32(&wire);
    bool is_ours = wire_ok(&wire) && memcmp(magic, MAGIC, sizeof(magic)) == 0;
    if (is_ours && version != RECORDING_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "The recording has version %" PRIu32 ", from a newer Paddock. This one "
                       "reads version %d. Upgrade Paddock.",
                       version, RECORDING_VERSION);

    const char *owner = wire_get_string(&wire);
    if (!is_ours || !wire_ok(&wire))
        return err_set(err, ERR_NOT_FOUND, "The start of the recording is damaged.");
    memcpy(out_header->owner, owner, strlen(owner) + 1);
    out_header->length = (size_t)length - wire.rest.length;
    return 0;
}

static int damaged(uint64_t offset, struct err *err)
{
    return err_set(err, ERR_NOT_FOUND, "The recording is damaged at byte %" PRIu64 ".", offset);
}

static int read_exactly(int fd, uint64_t offset, void *out, size_t size, struct err *err)
{
    if (offset > INT64_MAX / 2)
        return damaged(offset, err);
    ssize_t length = pread(fd, out, size, (off_t)offset);
    if (length < 0)
        return err_from_errno(err, "read the recording");
    return (size_t)length == size ? 0 : damaged(offset, err);
}

static int read_frame(int fd, uint64_t offset, struct frame *out_frame, struct err *err)
{
    uint8_t data[FRAME_HEADER_BYTES];
    if (read_exactly(fd, offset, data, sizeof(data), err) < 0)
        return -1;

    struct wire wire = wire_of(span_of(data, sizeof(data)));
    struct frame frame = {.kind = wire_get_u8(&wire)};
    frame.length = wire_get_u32(&wire);
    frame.checksum = wire_get_u32(&wire);
    uint64_t max_bytes = frame.kind == FRAME_PIECE      ? RECORDING_PIECE_BYTES
                         : frame.kind == FRAME_RESPONSE ? RESPONSE_MAX_BYTES
                                                        : 0;
    if (frame.length == 0 || frame.length > max_bytes)
        return damaged(offset, err);
    *out_frame = frame;
    return 0;
}

static int read_payload(int fd, uint64_t offset, enum frame_kind kind, struct buf *payload,
                        struct err *err)
{
    struct frame frame;
    if (read_frame(fd, offset, &frame, err) < 0)
        return -1;
    if (frame.kind != kind)
        return damaged(offset, err);

    buf_truncate(payload, 0);
    uint8_t *room = buf_reserve(payload, frame.length);
    if (!room)
        return err_no_memory(err);
    if (read_exactly(fd, offset + FRAME_HEADER_BYTES, room, frame.length, err) < 0)
        return -1;
    buf_commit(payload, frame.length);
    return checksum_of(buf_span(payload)) == frame.checksum ? 0 : damaged(offset, err);
}

int recording_read_piece(int fd, uint64_t offset, struct buf *payload, struct err *err)
{
    return read_payload(fd, offset, FRAME_PIECE, payload, err);
}

int recording_read_response(int fd, uint64_t offset, struct buf *payload,
                            struct kept_response *out_response, struct err *err)
{
    if (read_payload(fd, offset, FRAME_RESPONSE, payload, err) < 0)
        return -1;

    struct wire wire = wire_of(buf_span(payload));
    struct kept_response response;
    wire_get_raw(&wire, response.key.bytes, sizeof(response.key.bytes));
    const char *host = wire_get_string(&wire);
    uint32_t port = wire_get_u32(&wire);
    response.port = (uint16_t)port;
    response.flags = wire_get_u8(&wire);
    response.length = wire_get_u64(&wire);
    response.head = wire_get_bytes(&wire);
    response.trailers = wire_get_bytes(&wire);
    response.pieces = wire_get_bytes(&wire);
    if (!wire_ok(&wire) || port == 0 || port > UINT16_MAX ||
        response.pieces.length % sizeof(uint64_t) != 0 ||
        host_name_parse(span_of_string(host), &response.host, err) < 0)
        return damaged(offset, err);
    *out_response = response;
    return 0;
}

int recording_scan(int fd, uint64_t *offset, recording_visit *visit, void *context, struct err *err)
{
    OWNED_BUF payload = {0};
    struct frame frame;
    for (uint64_t at = *offset; read_frame(fd, at, &frame, err) == 0;) {
        uint64_t end = at + FRAME_HEADER_BYTES + frame.length;
        if (frame.kind == FRAME_RESPONSE) {
            struct kept_response response;
            if (recording_read_response(fd, at, &payload, &response, err) < 0)
                break;
            if (visit(&response, at, context, err) < 0)
                return -1;
            *offset = end;
        }
        at = end;
    }
    return err->code == ERR_NOT_FOUND ? 0 : -1;
}
