#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/init/files/target.h"
#include "tests/unit/files/support.h"

static struct outcome write_as(const char *path, struct span content, struct files_write write)
{
    write.content_bytes = MAX(write.content_bytes, content.length);
    return run_job((struct files_request){FILES_WRITE, path, .write = write}, content);
}

static struct outcome replace(const char *path, struct span content)
{
    return write_as(path, content, (struct files_write){.text = true, .mode = FILES_MODE_KEEP});
}

static struct outcome append(const char *path, struct span content, bool text)
{
    return write_as(path, content, (struct files_write){true, text, .mode = FILES_MODE_KEEP});
}

static struct stat status_of(const char *path)
{
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status;
}

static void fill(struct buf *out, size_t length)
{
    for (size_t i = 0; out->length < length; i++)
        buf_printf(out, "%zu\n", i);
}

static void test_a_new_file_and_its_folders(UNUSED void **state)
{
    struct outcome done = replace("a/b//c", BYTES("x\0\r\n\xFF"));
    assert_job_ok(done);
    assert_file("a/b/c", BYTES("x\0\r\n\xFF"));
    assert_true(done.reply.change.created);
    assert_int_equal(done.reply.change.size, 5);
    assert_int_equal(done.reply.change.mode, 0644);

    assert_job_ok(write_as("a/b/c", BYTES(""), (struct files_write){.mode = 0777}));
    assert_int_equal(status_of("a/b/c").st_mode, S_IFREG | 0777);
    assert_int_equal(count_entries("a/b"), 1);
}

static void test_a_replacement_is_a_new_file_with_the_old_identity(UNUSED void **state)
{
    put_file("file", BYTES("old"));
    uid_t owner = chown("file", 1234, 1234) == 0 ? 1234 : geteuid();
    bool has_attribute = setxattr("file", "user.colour", "red", 3, 0) == 0;
    assert_int_equal(chmod("file", 04750), 0);
    struct stat before = status_of("file");

    assert_job_ok(replace("file", BYTES("new")));
    struct stat after = status_of("file");
    assert_file("file", BYTES("new"));
    assert_int_not_equal(after.st_ino, before.st_ino);
    assert_true(after.st_mode == before.st_mode && after.st_uid == owner &&
                after.st_gid == before.st_gid);
    assert_int_equal(getxattr("file", "user.colour", NULL, 0), has_attribute ? 3 : -1);
}

static void test_links_are_written_through(UNUSED void **state)
{
    put_file("real/file", BYTES("old"));
    assert_int_equal(symlink("file", "real/near") | symlink("real/near", "link") |
                         symlink("new/file", "dangling"),
                     0);
    assert_job_ok(replace("link", BYTES("new")));
    assert_job_ok(replace("dangling", BYTES("made")));
    assert_file("real/file", BYTES("new"));
    assert_file("new/file", BYTES("made"));
    assert_true(S_ISLNK(status_of("link").st_mode) && S_ISLNK(status_of("real/near").st_mode));
}

static void test_hard_links_stay_one_file(UNUSED void **state)
{
    OWNED_BUF text = {0};
    fill(&text, 300000);
    put_file("file", BYTES("old"));
    assert_int_equal(link("file", "twin"), 0);

    static const size_t lengths[] = {200000, 300000, 70000, 0, 1};
    for (size_t i = 0; i < ARRAY_LENGTH(lengths); i++) {
        struct span content = span_slice(buf_span(&text), i, lengths[i]);
        assert_job_ok(replace("file", content));
        assert_file("twin", content);
    }
    assert_int_equal(count_entries("."), 2);
}

static void test_appended_text_takes_the_encoding_of_the_file(UNUSED void **state)
{
    assert_job_ok(append("plain", BYTES("a\r\n"), true));
    ino_t inode = status_of("plain").st_ino;
    assert_job_ok(append("plain", BYTES("é\n"), true));
    assert_file("plain", BYTES("a\r\né\n"));
    assert_int_equal(status_of("plain").st_ino, inode);

    put_file("wide", BYTES("\xFE\xFF\0x"));
    assert_job_ok(append("wide", BYTES("é"), true));
    assert_job_ok(append("wide", BYTES("\0y"), false));
    assert_file("wide", BYTES("\xFE\xFF\0x\0\xE9\0y"));

    /* Long enough for a character to lie across two pieces of the input. */
    OWNED_BUF text = {0};
    OWNED_BUF expected = {0};
    buf_append_byte(&expected, 0xE9);
    put_file("narrow", buf_span(&expected));
    for (int i = 0; i < 50000; i++) {
        buf_append_string(&text, "€");
        buf_append_byte(&expected, 0x80);
    }
    assert_job_ok(append("narrow", buf_span(&text), true));
    buf_append_string(&text, "→");
    assert_job_fails(append("narrow", buf_span(&text), true), ERR_INVALID_ARGUMENT, "U+2192");
    assert_file("narrow", buf_span(&expected));
}

static void test_a_cut_stream_changes_nothing(UNUSED void **state)
{
    OWNED_BUF text = {0};
    fill(&text, 200000);
    put_file("file", BYTES("old"));
    for (int appending = 0; appending < 2; appending++) {
        struct files_write write = {appending, .mode = 0600, .content_bytes = text.length + 1};
        assert_job_fails(write_as("file", buf_span(&text), write), ERR_UNAVAILABLE, "cut short");
        assert_job_fails(write_as("new", buf_span(&text), write), ERR_UNAVAILABLE, "cut short");
    }
    assert_file("file", BYTES("old"));
    assert_int_equal(count_entries("."), 1);
}

/* The request must fit the limit too, so the files start out near it. */
static void test_a_full_disk_changes_nothing(UNUSED void **state)
{
    OWNED_BUF text = {0};
    fill(&text, 200000);
    put_file("file", buf_span(&text));

    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){300000, usual.rlim_max});
    struct outcome appended = append("file", buf_span(&text), true);
    struct files_edit grow = {BYTES("\n"), BYTES("----------\n"), true};
    struct outcome edited =
        run_job((struct files_request){FILES_EDIT, "file", .edit = grow}, BYTES(""));
    setrlimit(RLIMIT_FSIZE, &usual);

    assert_job_fails(appended, ERR_LIMIT, "disk_mb with sandbox_update");
    assert_job_fails(edited, ERR_LIMIT, "disk_mb with sandbox_update");
    assert_file("file", buf_span(&text));
    assert_int_equal(count_entries("."), 1);
}

static void test_what_is_no_file(UNUSED void **state)
{
    assert_int_equal(mkfifo("pipe", 0644) | symlink("self", "self"), 0);
    assert_job_fails(replace("pipe", BYTES("x")), ERR_INVALID_ARGUMENT, "FIFO");
    assert_job_fails(replace("self", BYTES("x")), ERR_INVALID_ARGUMENT, "loop");
    assert_job_fails(replace(".", BYTES("x")), ERR_INVALID_ARGUMENT, "folder");
    assert_job_fails(replace("new/", BYTES("x")), ERR_INVALID_ARGUMENT, "names a folder");
    assert_job_fails(replace("pipe/x", BYTES("x")), ERR_INVALID_ARGUMENT, "must be a folder");
    assert_int_equal(count_entries("."), 2);
}

static void test_permissions_hold_as_for_a_shell(UNUSED void **state)
{
    put_file("closed/open", BYTES("old"));
    put_file("locked", BYTES("old"));
    assert_int_equal(chmod(".", 0777) | chmod("locked", 0444) | chmod("closed/open", 0666) |
                         chmod("closed", 0555),
                     0);

    uid_t user = geteuid();
    if (user == 0 && seteuid(1234) < 0)
        skip(); /* root in a namespace with one id */
    struct outcome locked = replace("locked", BYTES("new"));
    struct outcome open = replace("closed/open", BYTES("new"));
    struct outcome deep = replace("closed/a/b/c", BYTES("new"));
    assert_int_equal(seteuid(user) | chmod("closed", 0755), 0);

    assert_job_fails(locked, ERR_DENIED, "permission denied");
    assert_job_fails(deep, ERR_DENIED, "permission denied");
    assert_job_ok(open);
    assert_file("locked", BYTES("old"));
    assert_file("closed/open", BYTES("new"));
}

static void test_a_tilde_is_home(UNUSED void **state)
{
    OWNED char *here = getcwd(NULL, 0);
    assert_true(here && setenv("HOME", here, true) == 0);
    assert_job_ok(replace("~/file", BYTES("a")));
    assert_job_ok(replace("~other", BYTES("b")));
    assert_file("file", BYTES("a"));
    assert_file("./~other", BYTES("b"));
}

static void test_a_change_never_goes_out_of_turn(UNUSED void **state)
{
    const struct files_request edit = {
        FILES_EDIT, "file", .time_ms = 20,
        .edit = {.old_text = BYTES("old"), .new_text = BYTES("new")}};
    put_file("file", BYTES("old"));

    struct err err;
    OWNED_TARGET earlier = TARGET_NONE;
    assert_ok(target_open(&earlier, "file", false, 0, &err), err);
    assert_job_fails(run_job(edit, BYTES("")), ERR_UNAVAILABLE, "still under way");
    assert_file("file", BYTES("old"));
    assert_job_ok(replace("other/file", BYTES("a")));
    target_close(&earlier);

    /* As with `flock . make`. */
    OWNED_FD folder_fd = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    assert_int_equal(flock(folder_fd, LOCK_EX), 0);
    assert_job_ok(run_job(edit, BYTES("")));
    assert_file("file", BYTES("new"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_a_new_file_and_its_folders),
        scratch_test(test_a_replacement_is_a_new_file_with_the_old_identity),
        scratch_test(test_links_are_written_through),
        scratch_test(test_hard_links_stay_one_file),
        scratch_test(test_appended_text_takes_the_encoding_of_the_file),
        scratch_test(test_a_cut_stream_changes_nothing),
        scratch_test(test_a_full_disk_changes_nothing),
        scratch_test(test_what_is_no_file),
        scratch_test(test_permissions_hold_as_for_a_shell),
        scratch_test(test_a_tilde_is_home),
        scratch_test(test_a_change_never_goes_out_of_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
