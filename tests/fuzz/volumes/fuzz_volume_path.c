#include "runtime/base/buf.h"
#include "runtime/launcher/volume_mounts.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF text = {0};
    buf_append(&text, data, size);
    const char *path = buf_string(&text);
    if (volume_path_problem(path))
        return 0;

    OWNED_BUF below = {0};
    buf_printf(&below, "%s/x", path);
    const char *longer = buf_string(&below);
    FUZZ_REQUIRE(longer[0] == '/' && !strstr(longer, "//") && !strstr(longer, "/./") &&
                 !strstr(longer, "/../"));
    FUZZ_REQUIRE(!span_starts_with(buf_span(&below), "/proc/") &&
                 !span_starts_with(buf_span(&below), "/sys/") &&
                 !span_starts_with(buf_span(&below), "/dev/"));
    FUZZ_REQUIRE(volume_paths_overlap(path, longer) && volume_paths_overlap(longer, path));

    OWNED_BUF beside = {0};
    buf_printf(&beside, "%sx", path);
    FUZZ_REQUIRE(!volume_paths_overlap(path, buf_string(&beside)));
    return 0;
}
