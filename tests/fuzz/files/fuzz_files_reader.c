/* The streaming decoder must give what decoding the whole file in memory gives. */
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/files/cursor.h"
#include "runtime/init/files/reader.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2 || size >= READER_BUFFER_BYTES)
        return 0;
    size_t piece_bytes = 4 + (size_t)data[0];
    struct span file = span_of(data + 2, size - 2);
    OWNED_FD fd = memfd_create("file", MFD_CLOEXEC);
    FUZZ_REQUIRE(fd_write_all(fd, file) == 0 && lseek(fd, 0, SEEK_SET) == 0);

    static struct reader reader;
    reader_start(&reader, fd);
    reader_seek_text(&reader, data[1]);
    struct cursor cursor = cursor_of(span_slice(file, reader_offset(&reader), SIZE_MAX),
                                     reader.guess.charset, ENDINGS_FOLDED);

    OWNED_BUF streamed = {0};
    while (reader_peek(&reader).length > 0) {
        bool replaced = false;
        if (reader_take_text(&reader, piece_bytes, &streamed, &replaced) &&
            reader_take_ending(&reader) != LINE_ENDING_NONE)
            buf_append_byte(&streamed, '\n');
    }

    OWNED_BUF whole = {0};
    while (!cursor_at_end(&cursor))
        text_encode_utf8(&whole, token_as_shown(cursor_next(&cursor)));
    FUZZ_REQUIRE(span_equal(buf_span(&streamed), buf_span(&whole)));
    FUZZ_REQUIRE(text_is_utf8(buf_span(&streamed)));
    return 0;
}
