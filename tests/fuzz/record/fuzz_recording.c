/* The input is read as a whole file, and as the payload of a frame with the right checksum. */
#include <sys/mman.h>

#include "runtime/base/fd.h"
#include "runtime/gateway/record/format.h"
#include "tests/fuzz/fuzz.h"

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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_file(span_of(data, size));

    OWNED_BUF file = {0};
    recording_put_header(&file, "owner");
    recording_put_frame(&file, FRAME_PIECE, span_of_string("piece"));
    recording_put_frame(&file, FRAME_RESPONSE, span_of(data, size));
    read_file(buf_span(&file));
    return 0;
}
