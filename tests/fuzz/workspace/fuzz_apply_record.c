/* Any bytes as the record of an apply. No step that is accepted leaves the project, or the file. */
#include "integrations/cli/workspace/apply_record.h"
#include "runtime/base/wire.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/scratch.h"

#define HEADER "paddock-apply\1\0"
#define CONTENT "what was replaced"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF file = {0};
    /* Half of the inputs are only the index. */
    if (size % 2 == 0) {
        buf_append(&file, HEADER, sizeof(HEADER) - 1);
        wire_put_u64(&file, file.length + sizeof(uint64_t) + strlen(CONTENT));
        buf_append_string(&file, CONTENT);
        wire_put_string(&file, "web");
    }
    buf_append(&file, data, size);

    struct err err;
    OWNED_RECORD record = {.fd = scratch_fd_of(buf_span(&file))};
    if (record_load(&record, &err) < 0)
        return 0;
    for (const struct record_step *step = record.steps; step && step < record.steps + record.count;
         step++) {
        FUZZ_REQUIRE(sync_path_is_plain(step->path) && step->flags_offset < file.length);
        FUZZ_REQUIRE(step->content_offset + step->from.size <= file.length);
    }
    return 0;
}
