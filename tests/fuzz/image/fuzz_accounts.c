/* Any bytes as the host's passwd, group and login.defs. No password gets into the image. */
#include <fcntl.h>

#include "runtime/image/host_plan.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/scratch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    scratch_enter();
    FUZZ_REQUIRE(mkdir("etc", 0700) == 0);
    scratch_write("etc/passwd", span_of(data, size));
    scratch_write("etc/group", span_of(data, size));
    scratch_write("etc/login.defs", span_of(data, size));

    OWNED_PLAN plan = {0};
    struct err err;
    FUZZ_REQUIRE(host_plan_accounts(AT_FDCWD, &plan, &err) == 0);
    for (size_t i = 0; i < plan.count; i++) {
        for (const char *line = (const char *)plan.entries[i].data.data; *line;) {
            const char *password = strchr(line, ':');
            FUZZ_REQUIRE(strncmp(password, ":x:", 3) == 0 || strncmp(password, ":*:", 3) == 0);
            line = strchr(line, '\n') + 1;
        }
    }
    return 0;
}
