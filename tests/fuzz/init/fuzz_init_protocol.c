/* Whatever a parser accepts must be written back as the same bytes, and be safe to use. */
#include "runtime/init/protocol.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/splice.h"

/* Bytes after the last field are allowed, so it need only match the start. */
static void require_prefix(struct buf *written, struct span input)
{
    FUZZ_REQUIRE(span_equal(buf_span(written), span_slice(input, 0, written->length)));
    buf_free(written);
}

#define ROUND_TRIP(name, input)              \
    do {                                     \
        struct name parsed;                  \
        struct buf written = {0};            \
        if (name##_get(input, &parsed) == 0) \
            name##_put(&written, &parsed);   \
        require_prefix(&written, input);     \
    } while (0)

static void repack(struct init_strings strings)
{
    struct span packed = strings.packed;
    struct buf written = {0};
    for (const char *string; (string = init_strings_next(&strings));)
        init_strings_add(&written, string);
    FUZZ_REQUIRE(written.length == packed.length);
    require_prefix(&written, packed);
}

static void check(struct span input)
{
    ROUND_TRIP(init_start, input);
    ROUND_TRIP(init_write, input);
    ROUND_TRIP(init_read, input);
    ROUND_TRIP(init_output, input);
    ROUND_TRIP(init_kill, input);
    ROUND_TRIP(init_end_all, input);
    ROUND_TRIP(init_status, input);

    struct init_start start;
    if (init_start_get(input, &start) == 0) {
        repack(start.argv);
        repack(start.env);
        repack(start.overrides);
    }

    struct init_frame frame;
    long length = init_frame_get(input, &frame);
    if (length > 0) {
        struct buf written = {0};
        init_frame_put(&written, &frame);
        FUZZ_REQUIRE(written.length == (size_t)length);
        require_prefix(&written, input);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF start = {0};
    OWNED_BUF spliced = {0};
    init_start_put(&start, &(struct init_start){.kind = INIT_JOB_COMMAND,
                                                .argv.packed = span_of("ls\0-l", 6),
                                                .env.packed = span_of("A=b", 4)});
    splice_into(&spliced, buf_span(&start), span_of(data, size));
    check(buf_span(&spliced));
    check(span_of(data, size));
    return 0;
}
