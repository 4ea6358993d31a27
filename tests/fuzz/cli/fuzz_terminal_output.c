/* What the command line shows of a sandbox's text, on a terminal. None of it may be obeyed there.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "integrations/cli/daemon.h"
#include "integrations/cli/pump.h"
#include "integrations/cli/sandboxes/transcript.h"
#include "integrations/cli/table.h"
#include "integrations/cli/wording.h"
#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/base/text.h"
#include "tests/fuzz/fuzz.h"

#define ERASE_LINE "\x1b[K"

typeof(isatty) __wrap_isatty;
int __wrap_isatty(int fd UNUSED)
{
    return true;
}

int daemon_error(const json_t *error, struct err *err)
{
    return json_to_err(error, "", err);
}

static void start(void)
{
    static bool has_started;
    if (has_started)
        return;
    has_started = true;
    setenv("TERM", "xterm", true);
    setenv("NO_COLOR", "1", true);
    OWNED_FD fd = memfd_create("terminal", MFD_CLOEXEC);
    FUZZ_REQUIRE(dup2(fd, STDOUT_FILENO) == STDOUT_FILENO);
    stderr = stdout; /* libFuzzer has kept the real one */
}

static void take_screen(struct buf *out)
{
    fflush(stdout);
    FUZZ_REQUIRE(lseek(STDOUT_FILENO, 0, SEEK_SET) == 0 &&
                 fd_read_all(STDOUT_FILENO, SIZE_MAX / 2, out) == 0 &&
                 lseek(STDOUT_FILENO, 0, SEEK_SET) == 0 && ftruncate(STDOUT_FILENO, 0) == 0);
    FUZZ_REQUIRE(text_is_utf8(buf_span(out)));
    for (size_t i = 0; i < out->length; i++)
        FUZZ_REQUIRE(out->data[i] >= ' ' || (out->data[i] && strchr("\t\n\r", out->data[i])) ||
                     span_starts_with(span_slice(buf_span(out), i, SIZE_MAX), ERASE_LINE));
}

static void show_log(struct span text, size_t cut, struct buf *out)
{
    struct err err;
    CLEANUP(transcript_free) struct transcript transcript = {0};
    FUZZ_REQUIRE(transcript_write(&transcript, span_slice(text, 0, cut), &err) == 0 &&
                 transcript_write(&transcript, span_slice(text, cut, SIZE_MAX), &err) == 0 &&
                 transcript_finish(&transcript, &err) == 0);
    take_screen(out);
}

static void check_log(struct span text, size_t cut)
{
    OWNED_BUF whole = {0};
    OWNED_BUF in_two = {0};
    show_log(text, 0, &whole);
    show_log(text, cut, &in_two);
    FUZZ_REQUIRE(span_equal(buf_span(&whole), buf_span(&in_two)));
}

static void show_frames(struct span frames, int how)
{
    struct err err;
    OWNED_JSON *end = NULL;
    OWNED_FD fd = sealed_make("frames", frames);
    if (pump_run(fd, -1, how, &end, &err) < 0)
        wording_report(err.message);
}

static void show_table(struct span cells, size_t width)
{
    static const struct column columns[] = {
        {"A", COLUMN_SHRINKS}, {"B", COLUMN_RIGHT}, {"C", COLUMN_OPTIONAL | COLUMN_SHRINKS}, {0}};
    OWNED_TABLE table = {.columns = columns};
    OWNED_BUF text = {0};
    while (cells.length > 0)
        for (const struct column *column = columns; column->heading; column++)
            table_add_text(&table, span_split(&cells, ','));
    table_render(&table, width, &text);
    fputs(buf_string(&text), stdout);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    start();
    OWNED_BUF text = {0};
    OWNED_METER meter = {0};
    buf_append(&text, data + 2, size - 2);
    switch (data[0] % 5) {
    case 0:
        check_log(buf_span(&text), data[1]);
        break;
    case 1:
        show_frames(buf_span(&text), data[1] % 2 ? PUMP_SHOW : PUMP_STATUS);
        break;
    case 2:
        meter_show_report(&meter, buf_span(&text));
        meter_clear(&meter);
        break;
    case 3:
        wording_report(buf_string(&text));
        break;
    default:
        show_table(buf_span(&text), data[1]);
    }
    OWNED_BUF screen = {0};
    take_screen(&screen);
    return 0;
}
