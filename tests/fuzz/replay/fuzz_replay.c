/* Any file is read into a run whose steps rise, and can be compared with another. */
#include "integrations/cli/replay/compare.h"
#include "tests/fuzz/fuzz.h"

static const char created[] = "{\"step\":0,\"kind\":\"created\",\"version\":1,\"undo\":true}";

static int load(struct run *run, struct span text, struct err *err)
{
    if (run_add_line(run, span_of_string(created), err) < 0)
        return -1;
    while (text.length > 0) {
        const uint8_t *end = memchr(text.data, '\n', text.length);
        size_t length = end ? (size_t)(end - text.data) : text.length;
        if (run_add_line(run, span_slice(text, 0, length), err) < 0)
            return -1;
        text = span_slice(text, length + 1, SIZE_MAX);
    }
    return run_finish(run, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The recorded run, a NUL, and its replay. */
    struct span text = span_of(data, size);
    size_t first = size > 0 ? strnlen((const char *)data, size) : 0;
    OWNED_RUN recorded = {0};
    OWNED_RUN replayed = {0};
    struct err err;
    if (load(&recorded, span_slice(text, 0, first), &err) < 0 ||
        load(&replayed, span_slice(text, first + 1, SIZE_MAX), &err) < 0)
        return 0;

    int64_t last_step = 0;
    for (size_t i = 0; i < recorded.count; i++) {
        struct action *action = &recorded.actions[i];
        if (action->kind == ACTION_OTHER)
            continue;
        FUZZ_REQUIRE(action->step > last_step);
        last_step = action->replay_step = action->step;
        action->outcome = json_incref(action->event);
    }
    FUZZ_REQUIRE(compare_runs(&recorded, &replayed, &err) == 0);
    return 0;
}
