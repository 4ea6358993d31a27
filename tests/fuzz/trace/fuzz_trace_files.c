/* Any file gives just its whole lines, is mended to just those, and then takes a new one. */
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/trace/format.h"
#include "runtime/trace/redact.h"
#include "tests/fuzz/fuzz.h"

/* However an event is cut and masked, it can be written and read again. */
static void check_event(struct span line)
{
    struct err err;
    OWNED_JSON *event = NULL;
    if (json_parse(line, &event, &err) < 0 || !json_is_object(event))
        return;

    CLEANUP(mask_free) struct mask mask = {0};
    redact_learn(&mask, span_slice(line, line.length / 2, 3));
    OWNED_JSON *kept =
        redact_members(event, &(struct redaction){.mask = &mask, .excerpts = "result"});
    OWNED_JSON *again = NULL;
    OWNED_BUF text = {0};
    json_append(&text, kept);
    FUZZ_REQUIRE(!text.failed && json_parse(buf_span(&text), &again, &err) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct err err;
    OWNED_SCANNER scanner = {.fd = memfd_create("trace", MFD_CLOEXEC)};
    if (size > TRACE_LINE_MAX || fd_write_all(scanner.fd, span_of(data, size)) < 0)
        return 0;
    OWNED_JSON *header = NULL;
    trace_file_header(scanner.fd, &header, &err);

    struct span line;
    struct trace_stamp stamp;
    size_t at = 0;
    while (trace_scanner_next(&scanner, &line, &err) > 0) {
        FUZZ_REQUIRE(span_equal(line, span_of(data + at, line.length)));
        at += line.length + 1;
        FUZZ_REQUIRE(data[at - 1] == '\n' && scanner.offset == at);
        if (trace_line_peek(line, &stamp))
            FUZZ_REQUIRE(stamp.step <= INT64_MAX && strlen(stamp.kind) > 0);
        check_event(line);
    }
    FUZZ_REQUIRE(at == size || !memchr(data + at, '\n', size - at));

    uint64_t bytes;
    bool was_cut;
    OWNED_BUF next = {0};
    trace_line_append(&next, 7, "state", trace_time_format(0), NULL);
    FUZZ_REQUIRE(trace_file_mend(scanner.fd, &bytes, &was_cut, &err) == 0);
    FUZZ_REQUIRE(bytes == at && was_cut == (at < size));
    FUZZ_REQUIRE(lseek(scanner.fd, 0, SEEK_END) >= 0);
    FUZZ_REQUIRE(fd_write_all(scanner.fd, buf_span(&next)) == 0);
    FUZZ_REQUIRE(trace_scanner_next(&scanner, &line, &err) == 1);
    FUZZ_REQUIRE(trace_line_peek(line, &stamp) && stamp.step == 7);
    return 0;
}
