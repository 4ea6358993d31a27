#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/unix_socket.h"
#include "tests/unit/files/support.h"

static struct outcome try_read(const char *path, struct files_read read)
{
    read.max_bytes = read.max_bytes > 0 ? read.max_bytes : 20000;
    return run_job((struct files_request){FILES_READ, path, .read = read}, BYTES(""));
}

static struct files_read_reply read_ok(const char *path, struct files_read read)
{
    struct outcome outcome = try_read(path, read);
    assert_job_ok(outcome);
    return outcome.reply.read;
}

#define TRY(path, ...) try_read(path, (struct files_read){__VA_ARGS__})
#define READ(path, ...) read_ok(path, (struct files_read){__VA_ARGS__})

static void test_lines_with_any_ending(UNUSED void **state)
{
    put_file("file", BYTES("\xEF\xBB\xBFone\r\ntwo\rthree\nfour"));
    struct files_read_reply page = READ("file", .skip_lines = 1, .max_lines = 2);
    assert_bytes(page.content, BYTES("two\rthree\n"));
    assert_true(page.bom && page.truncated && !page.mid_line);
    assert_int_equal(page.endings, LINE_ENDING_CR | LINE_ENDING_LF);
    assert_int_equal(page.offset, 8);
    assert_int_equal(page.end_offset, 18);

    page = READ("file", .skip_lines = 9);
    assert_true(page.content.length == 0 && !page.truncated);
    assert_int_equal(page.skipped_lines, 4);

    page = READ("file", .max_bytes = 11, .whole_lines = true);
    assert_bytes(page.content, BYTES("one\r\ntwo\r"));
    assert_int_equal(page.lines, 2);
}

static void test_pages_add_up_in_every_encoding(UNUSED void **state)
{
    for (enum charset charset = 0; charset < CHARSET_COUNT; charset++) {
        bool narrow = charset == CHARSET_WINDOWS_1252;
        struct span text = narrow ? BYTES("aé€\r\n\r\nb\rÿÿ\nend") : BYTES("aé€\r\n\r\n😀b\r😀\nend");
        struct err err;
        OWNED_BUF bytes = {0};
        assert_ok(charset_encode_text(charset, narrow ? BYTES("") : BYTES("\uFEFF"), &bytes, &err),
                  err);
        assert_ok(charset_encode_text(charset, text, &bytes, &err), err);
        put_file("file", buf_span(&bytes));

        for (uint32_t size = 1; size < 12; size++) {
            OWNED_BUF joined = {0};
            struct files_read_reply page = {.truncated = true};
            while (page.truncated) {
                page = READ("file", .offset = page.end_offset, .max_bytes = size,
                            .whole_lines = size % 2);
                assert_in_range(page.content.length, 1, MAX(size, 4));
                assert_true(text_is_utf8(page.content) && page.charset == charset);
                buf_append_span(&joined, page.content);
            }
            assert_bytes(buf_span(&joined), text);
        }
    }
}

static void test_an_offset_inside_a_character_goes_back(UNUSED void **state)
{
    put_file("file", BYTES("a😀b"));
    for (uint64_t offset = 1; offset <= 4; offset++)
        assert_bytes(READ("file", .offset = offset).content, BYTES("😀b"));
    put_file("file", BYTES("\xFF\xFE\x3D\xD8\0\xDEx\0"));
    for (uint64_t offset = 0; offset <= 5; offset++)
        assert_bytes(READ("file", .offset = offset).content, BYTES("😀x"));
    assert_int_equal(READ("file", .offset = INT64_MAX).content.length, 0);
}

static void test_characters_across_the_buffer_edge(UNUSED void **state)
{
    for (int lead = 65530; lead < 65540; lead++) {
        OWNED_BUF text = {0};
        buf_printf(&text, "%*s😀\r\nx", lead, "");
        put_file("file", buf_span(&text));
        struct files_read_reply page = READ("file", .max_bytes = 100000);
        assert_bytes(page.content, buf_span(&text));
        assert_int_equal(page.lines, 2);
    }
}

static void test_a_late_accent_tells_the_encoding(UNUSED void **state)
{
    OWNED_BUF text = {0};
    buf_printf(&text, "%*s\ncaf\xE9\n", 200000, "");
    put_file("file", buf_span(&text));
    assert_bytes(READ("file", .skip_lines = 1).content, BYTES("café\n"));
    assert_bytes(READ("file", .offset = 200001).content, BYTES("café\n"));
}

static void test_invalid_bytes_are_flagged(UNUSED void **state)
{
    put_file("file", BYTES("é\xFF"));
    struct files_read_reply page = READ("file", .offset = 0);
    assert_bytes(page.content, BYTES("é�"));
    assert_true(page.replaced);
}

static void test_the_far_end_of_a_huge_file(UNUSED void **state)
{
    uint64_t offset = 5000 * MIB;
    OWNED_FD fd = open("file", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < offset + 4)
        offset = limit.rlim_cur - 4;
    assert_int_equal(pwrite(fd, "end\n", 4, (off_t)offset), 4);

    struct files_read_reply page = READ("file", .offset = offset);
    assert_bytes(page.content, BYTES("end\n"));
    assert_int_equal(page.size, offset + 4);
    assert_bytes(READ("file", .raw = true, .offset = offset - 1, .max_bytes = 2).content,
                 BYTES("\0e"));
}

static void test_bounds_of_time_and_json(UNUSED void **state)
{
    OWNED_BUF text = {0};
    for (int i = 0; i < 3000000; i++)
        buf_append_byte(&text, '\x1B');
    put_file("file", buf_span(&text));

    struct files_read_reply page = READ("file", .max_bytes = FILES_READ_MAX);
    assert_true(page.truncated && page.mid_line);
    assert_in_range(page.content.length * 6, FILES_READ_JSON_MAX / 2, FILES_READ_JSON_MAX);

    struct files_request request = {FILES_READ, "file", .read = {.skip_lines = 1, .max_bytes = 9}};
    assert_job_fails(run_late_job(request), ERR_LIMIT, "Read by offset");
}

static void test_proc_files_have_content(UNUSED void **state)
{
    struct files_read_reply page = READ("/proc/self/status", .offset = 0);
    assert_true(span_starts_with(page.content, "Name:"));
    assert_int_equal(page.size, page.content.length);
}

static void test_binaries_and_pictures(UNUSED void **state)
{
    put_file("file", BYTES("\177ELF\0\0\0"));
    assert_job_fails(TRY("file", .offset = 0), ERR_INVALID_ARGUMENT, "base64");
    put_file("file", BYTES("GIF89a is a format"));
    assert_int_equal(READ("file", .offset = 0).kind, FILES_CONTENT_TEXT);

    put_file("file", BYTES("\x89PNG\r\n\x1A\n\0\0"));
    struct files_read_reply page = READ("file", .max_bytes = 1);
    assert_true(page.kind == FILES_CONTENT_PICTURE && page.content.length == 10);
    assert_int_equal(READ("file", .raw = true).kind, FILES_CONTENT_RAW);
    assert_int_equal(truncate("file", FILES_PICTURE_MAX + 1), 0);
    assert_job_fails(TRY("file", .offset = 0), ERR_LIMIT, "smaller copy");
}

static void test_what_is_no_file(UNUSED void **state)
{
    struct err err;
    OWNED_FD folder_fd = open(".", O_RDONLY | O_CLOEXEC);
    OWNED_FD socket_fd = -1;
    assert_ok(unix_socket_bind(folder_fd, "unix", 0600, &socket_fd, &err), err);
    assert_int_equal(mkfifo("pipe", 0644) | symlink("gone", "link") | symlink("self", "self"), 0);

    assert_job_fails(TRY("unix", .offset = 0), ERR_INVALID_ARGUMENT, "socket");
    assert_job_fails(TRY("pipe", .offset = 0), ERR_INVALID_ARGUMENT, "FIFO");
    assert_job_fails(TRY("/dev/zero", .offset = 0), ERR_INVALID_ARGUMENT, "device");
    assert_job_fails(TRY(".", .offset = 0), ERR_INVALID_ARGUMENT, "file_list");
    assert_job_fails(TRY("link", .offset = 0), ERR_NOT_FOUND, "dangling link: its target gone");
    assert_job_fails(TRY("self", .offset = 0), ERR_INVALID_ARGUMENT, "loop");
    assert_job_fails(TRY("pipe/x", .offset = 0), ERR_INVALID_ARGUMENT, "must be a folder");
}

static void test_a_missing_file_suggests_a_name(UNUSED void **state)
{
    put_file("src/parser.c", BYTES(""));
    put_file("src/zzz", BYTES(""));
    assert_job_fails(TRY("src/praser.c", .offset = 0), ERR_NOT_FOUND, "Did you mean src/parser.c?");
    assert_job_fails(TRY("Src/parser.c", .offset = 0), ERR_NOT_FOUND,
                     "no folder Src. Did you mean src/parser.c?");
    assert_job_fails(TRY("src/\nq", .offset = 0), ERR_NOT_FOUND, "src/\\x0aq does not exist");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_lines_with_any_ending),
        scratch_test(test_pages_add_up_in_every_encoding),
        scratch_test(test_an_offset_inside_a_character_goes_back),
        scratch_test(test_characters_across_the_buffer_edge),
        scratch_test(test_a_late_accent_tells_the_encoding),
        scratch_test(test_invalid_bytes_are_flagged),
        scratch_test(test_the_far_end_of_a_huge_file),
        scratch_test(test_bounds_of_time_and_json),
        scratch_test(test_proc_files_have_content),
        scratch_test(test_binaries_and_pictures),
        scratch_test(test_what_is_no_file),
        scratch_test(test_a_missing_file_suggests_a_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
