/* Any file is read into a run whose steps rise, and can be compared with another. */
#include "integrations/cli/replay/compare.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/shapes.h"

static const char created[] = "{\"step\":0,\"kind\":\"created\",\"version\":1,\"undo\":true}";

static const char good[] =
    "[{'step': 0, 'kind': 'state', 'state': 'stopped', 'time': '2030-01-31T12:00:00.000000Z'},"
    " {'step': 1, 'kind': 'call', 'time': '2030-01-31T12:00:01.000000Z', 'tool': 'exec',"
    " 'changing': true, 'is_step': true, 'arguments': {'command': 'c'}, 'duration_ms': 1,"
    " 'result': {'process': 'p1', 'status': 'exited', 'exit_code': 0}, 'cut': {'result.a': 9}},"
    " {'step': 1, 'kind': 'exit', 'process': 'p1', 'status': 'exited', 'exit_code': 0,"
    " 'stdout': {'text': 'a\\nb', 'bytes': 3, 'sha256': '1'}, 'stderr': {'text': '', 'bytes': 0}},"
    " {'step': 1, 'kind': 'changes', 'first_step': 1, 'total': 1, 'digest': '2', 'changes':"
    " [{'path': '/f', 'change': 'added', 'type': 'file', 'mode': '0644', 'sha256': '3'}]},"
    " {'step': 2, 'kind': 'call', 'tool': 'code_run', 'changing': true, 'is_step': true,"
    " 'arguments': {'code': '1'}, 'result': {'result': '1', 'status': 'finished', 'cell': 1},"
    " 'error': {'code': 'limit'}}, {'step': 2, 'kind': 'exit', 'process': 'call-2'},"
    " {'step': 2, 'kind': 'dropped', 'of': 'changes', 'reason': 'limit'}]";

static void put_lines_like_good(struct buf *out, struct wire *input)
{
    OWNED_JSON *events = shape_like(good, input);
    for (size_t i = 0; i < json_array_size(events); i++) {
        json_append(out, json_array_get(events, i));
        buf_append_byte(out, '\n');
    }
}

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
    OWNED_BUF both = {0};
    struct wire input = wire_of(span_of(data, size));
    if (wire_get_u8(&input) % 4 == 0) {
        buf_append_span(&both, input.rest);
    } else {
        put_lines_like_good(&both, &input);
        buf_append_byte(&both, '\0');
        put_lines_like_good(&both, &input);
    }
    struct span text = buf_span(&both);
    size_t first = strlen(buf_string(&both));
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
