#include "tests/unit/files/support.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/files/files.h"

static struct buf scratch;
static struct buf last_reply;

int scratch_enter(UNUSED void **state)
{
    const char *base = getenv("TMPDIR");
    buf_printf(&scratch, "%s/paddock-files-XXXXXX", base ? base : "/tmp");
    umask(022);
    return scratch.data && mkdtemp((char *)scratch.data) ? chdir(buf_string(&scratch)) : -1;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *place)
{
    return remove(path);
}

int scratch_leave(UNUSED void **state)
{
    int result = chdir("/") | nftw(buf_string(&scratch), remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    buf_free(&scratch);
    buf_free(&last_reply);
    return result;
}

void put_file(const char *path, struct span bytes)
{
    const char *slash = strrchr(path, '/');
    if (slash) {
        struct err err;
        OWNED char *folder = strndup(path, (size_t)(slash - path));
        OWNED_FD folder_fd = -1;
        assert_ok(folder_make_path(folder, 0755, &folder_fd, &err), err);
    }
    OWNED_FD fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    assert_int_equal(fd_write_all(fd, bytes), 0);
}

void assert_bytes(struct span actual, struct span expected)
{
    if (span_equal(actual, expected))
        return;
    OWNED_BUF message = {0};
    text_append_printable(&message, span_slice(actual, 0, 400));
    buf_append_string(&message, "\" is not \"");
    text_append_printable(&message, span_slice(expected, 0, 400));
    fail_msg("\"%s\"", buf_string(&message));
}

void assert_file(const char *path, struct span expected)
{
    struct err err;
    OWNED_BUF actual = {0};
    assert_ok(file_read_at(AT_FDCWD, path, 64 * MIB, &actual, &err), err);
    assert_bytes(buf_span(&actual), expected);
}

size_t count_entries(const char *folder)
{
    size_t count = 0;
    OWNED_DIR *listing = opendir(folder);
    while (listing && folder_next(listing))
        count++;
    return count;
}

static struct outcome serve(const struct files_request *request, struct span content)
{
    OWNED_BUF encoded = {0};
    files_request_put(&encoded, request);
    buf_append_span(&encoded, content);

    /* A pipe would fill up, so both ends are files in memory. */
    OWNED_FD input_fd = memfd_create("input", MFD_CLOEXEC);
    OWNED_FD output_fd = memfd_create("output", MFD_CLOEXEC);
    assert_int_equal(fd_write_all(input_fd, buf_span(&encoded)), 0);
    lseek(input_fd, 0, SEEK_SET);
    assert_int_equal(files_serve(input_fd, output_fd, output_fd), 0);
    assert_int_equal(lseek(input_fd, 0, SEEK_CUR), encoded.length);

    lseek(output_fd, 0, SEEK_SET);
    buf_truncate(&last_reply, 0);
    assert_int_equal(fd_read_all(output_fd, FILES_REPLY_MAX, &last_reply), 0);

    struct outcome outcome = {0};
    outcome.result =
        files_reply_get(buf_span(&last_reply), request->operation, &outcome.reply, &outcome.err);
    return outcome;
}

struct outcome run_job(struct files_request request, struct span content)
{
    if (request.time_ms == 0)
        request.time_ms = 600000;
    return serve(&request, content);
}

struct outcome run_late_job(struct files_request request)
{
    request.time_ms = 0;
    return serve(&request, BYTES(""));
}

void assert_job_fails(struct outcome outcome, enum err_code code, const char *part)
{
    assert_int_equal(outcome.result, -1);
    assert_contains(outcome.err.message, part);
    assert_int_equal(outcome.err.code, code);
}
