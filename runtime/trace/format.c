#include "runtime/trace/format.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#define READ_BYTES (64 * KIB)

struct trace_time trace_time_format(int64_t wall_us)
{
    struct trace_time time;
    struct clock_text seconds = clock_format(wall_us / 1000);
    snprintf(time.text, sizeof(time.text), "%.19s.%06dZ", seconds.text, (int)(wall_us % 1000000));
    return time;
}

void trace_line_append(struct buf *out, uint64_t step, const char *kind, struct trace_time time,
                       const json_t *members)
{
    buf_printf(out, "{\"step\":%" PRIu64 ",\"kind\":\"%s\",\"time\":\"%s\"", step, kind, time.text);
    size_t brace = out->length;
    if (json_object_size(members) > 0)
        json_append(out, members);
    else
        buf_append_byte(out, '}');
    if (!out->failed && out->data[brace] == '{')
        out->data[brace] = ',';
    buf_append_byte(out, '\n');
}

/* Passes `before`, and copies what comes up to the byte `end`. */
static bool take_field(struct span *rest, const char *before, char end, char *out, size_t size)
{
    if (!span_starts_with(*rest, before))
        return false;
    *rest = span_slice(*rest, strlen(before), SIZE_MAX);
    for (size_t i = 0; i < MIN(rest->length, size); i++) {
        uint8_t byte = rest->data[i];
        if (byte == (uint8_t)end) {
            out[i] = '\0';
            *rest = span_slice(*rest, i, SIZE_MAX);
            return i > 0;
        }
        if (!isgraph(byte) || byte == '\\')
            return false;
        out[i] = (char)byte;
    }
    return false;
}

bool trace_line_peek(struct span line, struct trace_stamp *out_stamp)
{
    char digits[19];
    struct trace_stamp stamp;
    if (!take_field(&line, "{\"step\":", ',', digits, sizeof(digits)) ||
        text_parse_u64(digits, &stamp.step) < 0 ||
        !take_field(&line, ",\"kind\":\"", '"', stamp.kind, sizeof(stamp.kind)) ||
        !take_field(&line, "\",\"time\":\"", '"', stamp.time.text, sizeof(stamp.time.text)))
        return false;
    *out_stamp = stamp;
    return true;
}

void trace_scanner_close(struct trace_scanner *scanner)
{
    fd_close(&scanner->fd);
    buf_free(&scanner->ahead);
    scanner->used = 0;
}

int trace_scanner_next(struct trace_scanner *scanner, struct span *out_line, struct err *err)
{
    struct buf *ahead = &scanner->ahead;
    for (uint64_t skipped = 0, searched = 0;;) {
        struct span rest = span_slice(buf_span(ahead), scanner->used, SIZE_MAX);
        const uint8_t *end = memchr(rest.data + searched, '\n', rest.length - searched);
        if (end) {
            size_t length = (size_t)(end - rest.data);
            *out_line = span_of(rest.data, skipped + length > TRACE_LINE_MAX ? 0 : length);
            scanner->used += length + 1;
            scanner->offset += skipped + length + 1;
            return 1;
        }

        bool is_too_long = rest.length > TRACE_LINE_MAX;
        skipped += is_too_long ? rest.length : 0;
        buf_consume(ahead, is_too_long ? ahead->length : scanner->used);
        scanner->used = 0;
        searched = ahead->length;
        uint8_t *room = buf_reserve(ahead, READ_BYTES);
        if (!room)
            return err_no_memory(err);
        ssize_t count =
            pread(scanner->fd, room, READ_BYTES, (off_t)(scanner->offset + skipped + searched));
        if (count <= 0) {
            /* A part of a line may yet be taken away, and another written in its place. */
            buf_truncate(ahead, 0);
            return count < 0 ? err_from_errno(err, "read the trace") : 0;
        }
        buf_commit(ahead, (size_t)count);
    }
}

int trace_file_header(int fd, json_t **out_header, struct err *err)
{
    struct trace_scanner scanner = {.fd = fd};
    struct span line;
    struct trace_stamp stamp;
    OWNED_JSON *header = NULL;
    int found = trace_scanner_next(&scanner, &line, err);
    if (found > 0 && trace_line_peek(line, &stamp) && strcmp(stamp.kind, TRACE_HEADER) == 0)
        json_parse(line, &header, err);
    buf_free(&scanner.ahead);
    if (found < 0)
        return -1;
    if (json_get_integer(header, "version") > TRACE_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "The trace was written by a newer Paddock. Upgrade this one.");
    *out_header = TAKE(header);
    return 0;
}

int trace_file_mend(int fd, uint64_t *out_bytes, bool *out_was_cut, struct err *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return err_from_errno(err, "look at the trace");

    off_t end = status.st_size;
    for (const char *newline = NULL; end > 0 && !newline;) {
        char block[4096];
        size_t length = MIN(sizeof(block), (size_t)end);
        end -= (off_t)length;
        if (pread(fd, block, length, end) != (ssize_t)length)
            return err_from_errno(err, "read the end of the trace");
        newline = memrchr(block, '\n', length);
        end += newline ? newline - block + 1 : 0;
    }
    if (end < status.st_size && ftruncate(fd, end) < 0)
        return err_from_errno(err, "mend the trace");
    *out_bytes = (uint64_t)end;
    *out_was_cut = end < status.st_size;
    return 0;
}
