/* The label of a memory image: whatever is accepted lies within the file. */
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/vm/monitor/image.h"
#include "tests/fuzz/fuzz.h"

#define BODY_BYTES (4 * MIB)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF tail = {0};
    buf_append(&tail, data, size);
    /* Half of the inputs get a right end, which they would hardly find. */
    if (size % 2 == 0) {
        wire_put_u32(&tail, (uint32_t)size);
        buf_append(&tail, IMAGE_MAGIC, sizeof(IMAGE_MAGIC));
    }
    OWNED_FD fd = memfd_create("image", MFD_CLOEXEC);
    FUZZ_REQUIRE(lseek(fd, BODY_BYTES, SEEK_SET) > 0 && fd_write_all(fd, buf_span(&tail)) == 0);

    struct image_label label;
    struct err err;
    if (image_read_label(fd, &label, &err) < 0) {
        FUZZ_REQUIRE(err.code == ERR_CONFLICT);
        return 0;
    }
    uint64_t file_bytes = BODY_BYTES + tail.length;
    FUZZ_REQUIRE(label.ram_bytes <= file_bytes && label.devices.length <= file_bytes &&
                 label.files.length <= file_bytes);
    FUZZ_REQUIRE(label.files.offset + label.files.length <= file_bytes);
    FUZZ_REQUIRE(image_check_origin(&label.origin, &label.origin, &err) == 0);
    return 0;
}
