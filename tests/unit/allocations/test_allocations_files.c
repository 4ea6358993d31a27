/* Without memory, a file job stores no part of a file, and passes no part off as the whole. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/files/files.h"
#include "tests/unit/allocations/failing.h"
#include "tests/unit/files/support.h"

static struct files_request request;
static struct span content;
static struct buf original;

static void describe_file(struct buf *out, const char *path)
{
    struct err err;
    assert_ok(file_read_at(AT_FDCWD, path, MIB, out, &err), err);
}

/* A job that can't even reply has ended without one, which the daemon reports. */
static int serve(struct buf *out, struct err *err)
{
    failing_suspend();
    put_file("top/file", buf_span(&original));
    OWNED_BUF input = {0};
    files_request_put(&input, &request);
    buf_append_span(&input, content);
    OWNED_FD input_fd = memfd_create("input", MFD_CLOEXEC);
    OWNED_FD output_fd = memfd_create("output", MFD_CLOEXEC);
    assert_true(fd_write_all(input_fd, buf_span(&input)) == 0 && lseek(input_fd, 0, SEEK_SET) == 0);

    failing_resume();
    int status = files_serve(input_fd, output_fd, output_fd);
    failing_suspend();

    OWNED_BUF bytes = {0};
    struct files_reply reply;
    assert_true(lseek(output_fd, 0, SEEK_SET) == 0 && fd_read_all(output_fd, MIB, &bytes) == 0);
    assert_int_equal(count_entries("top"), 2);
    if (status != 0)
        return err_no_memory(err);
    if (files_reply_get(buf_span(&bytes), request.operation, &reply, err) < 0) {
        assert_file("top/file", buf_span(&original));
        return -1;
    }
    describe_file(out, "top/file");
    buf_append_span(out, buf_span(&bytes));
    return 0;
}

/* The file is in Latin-1 with CRLF, so that all of it is converted twice. */
static void check(struct files_request wanted, struct span given, const char *expected)
{
    buf_free(&original);
    for (int line = 1; line <= 300; line++)
        buf_printf(&original, "caf\xE9 number %d\r\n", line);
    put_file("top/below/other", BYTES("number 7\n"));
    request = wanted;
    request.time_ms = 600000;
    content = given;
    failing_check(serve, expected);
}

static void test_a_read(UNUSED void **state)
{
    check((struct files_request){FILES_READ, "top/file", .read.max_bytes = 20000}, BYTES(""), "");
}

static void test_an_edit(UNUSED void **state)
{
    struct files_edit edit = {BYTES("café number"), BYTES("thé\nn°"), true};
    check((struct files_request){FILES_EDIT, "top/file", .edit = edit}, BYTES(""),
          "th\xE9\r\nn\xB0 300\r\n");
}

static void test_an_append(UNUSED void **state)
{
    struct files_write append = {true, true, FILES_MODE_KEEP, strlen("thé\n")};
    check((struct files_request){FILES_WRITE, "top/file", .write = append}, BYTES("thé\n"),
          "300\r\nth\xE9");
}

static void test_a_list(UNUSED void **state)
{
    struct files_list list = {"**/{file,other}", 3, 100};
    check((struct files_request){FILES_LIST, "top", .list = list}, BYTES(""), "");
}

static void test_a_search(UNUSED void **state)
{
    struct files_search search = {"", "number .?7$", .context_lines = 1, .max_results = 100};
    check((struct files_request){FILES_SEARCH, "top", .search = search}, BYTES(""), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_a_read), scratch_test(test_an_edit),  scratch_test(test_an_append),
        scratch_test(test_a_list), scratch_test(test_a_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
