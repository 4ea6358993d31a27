/* The input is read as a whole file, and edits the payload of a frame with the right checksum. */
#include <sys/mman.h>

#include "runtime/base/fd.h"
#include "runtime/gateway/record/format.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/splice.h"

static int visit(const struct kept_response *response, uint64_t offset UNUSED, void *context,
                 struct err *err)
{
    FUZZ_REQUIRE(response->port > 0 && response->host.text[0] != '\0');
    OWNED_BUF piece = {0};
    for (struct wire offsets = wire_of(response->pieces); offsets.rest.length > 0;) {
        if (recording_read_piece(*(int *)context, wire_get_u64(&offsets), &piece, err) == 0)
            FUZZ_REQUIRE(piece.length > 0 && piece.length <= RECORDING_PIECE_BYTES);
        FUZZ_REQUIRE(wire_ok(&offsets));
    }
    return 0;
}

static void read_file(struct span content)
{
    OWNED_FD fd = memfd_create("recording", MFD_CLOEXEC);
    FUZZ_REQUIRE(fd >= 0 && fd_write_all(fd, content) == 0);

    struct err err;
    struct recording_header header = {0};
    if (recording_read_header(fd, &header, &err) == 0)
        FUZZ_REQUIRE(strlen(header.owner) <= RECORDING_OWNER_MAX);
    uint64_t end = header.length;
    FUZZ_REQUIRE(recording_scan(fd, &end, visit, &fd, &err) == 0 && end <= content.length);
}

static void put_good_response(struct buf *out, uint64_t piece_offset)
{
    buf_append(out, &(struct request_key){0}, sizeof(struct request_key));
    wire_put_string(out, "example.invalid");
    wire_put_u32(out, 443);
    wire_put_u8(out, 0);
    wire_put_u64(out, 0);
    wire_put_bytes(out, span_of_string("HTTP/1.1 200 OK\r\n"));
    wire_put_bytes(out, span_of_string(""));
    wire_put_u32(out, sizeof(piece_offset));
    wire_put_u64(out, piece_offset);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_file(span_of(data, size));

    OWNED_BUF file = {0};
    OWNED_BUF good = {0};
    OWNED_BUF response = {0};
    recording_put_header(&file, "owner");
    put_good_response(&good, file.length);
    splice_into(&response, buf_span(&good), span_of(data, size));
    recording_put_frame(&file, FRAME_PIECE, span_of_string("piece"));
    recording_put_frame(&file, FRAME_RESPONSE, buf_span(&response));
    read_file(buf_span(&file));
    return 0;
}
