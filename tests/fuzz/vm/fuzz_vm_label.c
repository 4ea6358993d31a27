/* The label of a memory image: whatever is accepted lies within the file. */
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/vm/monitor/image.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/splice.h"

#define BODY_BYTES (4 * MIB)

static void put_good_label(struct buf *out)
{
    wire_put_u32(out, IMAGE_VERSION);
    for (int name = 0; name < 3; name++)
        wire_put_string(out, "name");
    vm_shape_put(out, &(struct vm_shape){64, 1});
    const uint64_t sizes[] = {BODY_BYTES / 2, 0, 0, BODY_BYTES / 4, BODY_BYTES / 4};
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
        wire_put_u64(out, sizes[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF tail = {0};
    /* Half of the inputs only edit a good label, which they would hardly find. */
    if (size % 2 == 0) {
        OWNED_BUF good = {0};
        put_good_label(&good);
        splice_into(&tail, buf_span(&good), span_of(data, size));
        wire_put_u32(&tail, (uint32_t)tail.length);
        buf_append(&tail, IMAGE_MAGIC, sizeof(IMAGE_MAGIC));
    } else {
        buf_append(&tail, data, size);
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
