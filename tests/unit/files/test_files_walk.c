/* file_list and file_search. */
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "tests/unit/files/support.h"

static struct files_walk_reply check_list(const char *path, struct files_list list,
                                          const char *expected)
{
    list.max_results = list.max_results > 0 ? list.max_results : 1000;
    struct outcome done =
        run_job((struct files_request){FILES_LIST, path, .list = list}, BYTES(""));
    assert_job_ok(done);

    OWNED_BUF found = {0};
    struct wire rows = wire_of(done.reply.walk.rows);
    for (struct files_entry entry; files_entry_next(&rows, &entry);)
        buf_printf(&found, "%s%s%s ", entry.path, entry.target[0] ? ">" : "", entry.target);
    assert_string_equal(buf_string(&found), expected);
    return done.reply.walk;
}

static struct outcome try_search(const char *path, struct files_search search)
{
    search.max_results = search.max_results > 0 ? search.max_results : 100000;
    return run_job((struct files_request){FILES_SEARCH, path, .search = search}, BYTES(""));
}

static struct files_walk_reply check_search(const char *path, struct files_search search,
                                            const char *expected)
{
    struct outcome done = try_search(path, search);
    assert_job_ok(done);

    OWNED_BUF found = {0};
    struct wire rows = wire_of(done.reply.walk.rows);
    for (struct files_line line; files_line_next(&rows, &line);)
        buf_printf(&found, "%s:%" PRIu64 "%c%.*s ", line.path, line.number,
                   line.matches ? ':' : '-', (int)line.text.length, line.text.data);
    assert_string_equal(buf_string(&found), expected);
    return done.reply.walk;
}

#define LIST(path, expected, ...) check_list(path, (struct files_list){__VA_ARGS__}, expected)
#define SEARCH(path, expected, ...) check_search(path, (struct files_search){__VA_ARGS__}, expected)

static void put_tree(void)
{
    put_file("b.c", BYTES("hit\n"));
    put_file("a/y.h", BYTES("miss\nhit"));
    put_file("a/x/z.c", BYTES("HIT\n"));
    put_file(".git/config", BYTES("hit\n"));
    assert_int_equal(symlink("..", "a/up") | mkfifo("pipe", 0644), 0);
}

static void test_listing(UNUSED void **state)
{
    put_tree();
    assert_int_equal(LIST(".", ".git a b.c pipe ", .depth = 1).cut, 0);
    assert_int_equal(LIST(".", ".git a a/up>.. a/x a/y.h b.c pipe ", .depth = 2).skipped_folders,
                     1);
    LIST(".", "a/x/z.c a/y.h b.c ", "*.{c,h}", .depth = 9);
    LIST("a/", "a/x/z.c ", "x/*", .depth = 9);
    LIST("a/up", "a/up/b.c ", "*.c", .depth = 1);
    LIST(".", ".git/config ", ".git/*", .depth = 9);
    LIST("b.c", "b.c ", .depth = 1);
    assert_int_equal(LIST(".", ".git a b.c ", .depth = 1, .max_results = 3).cut, FILES_CUT_RESULTS);
    assert_int_equal(LIST(".", ".git a b.c pipe ", .depth = 1, .max_results = 4).cut, 0);
}

static void test_depth_and_time_are_bounded(UNUSED void **state)
{
    OWNED_BUF path = {0};
    for (int i = 0; i < FILES_DEPTH_MAX; i++)
        buf_append_string(&path, "d/");
    buf_append_string(&path, "file");
    put_file(buf_string(&path), BYTES("hit"));
    assert_int_equal(LIST(".", "", "file", .depth = UINT32_MAX).cut, FILES_CUT_DEPTH);

    struct outcome late = run_late_job((struct files_request){FILES_LIST, ".", .list = {"", 1, 9}});
    assert_job_ok(late);
    assert_int_equal(late.reply.walk.cut, FILES_CUT_TIME);
}

static void test_proc_is_entered_only_on_request(UNUSED void **state)
{
    assert_int_equal(LIST("/", "", "proc/version", .depth = 9).skipped_folders, 1);
    LIST("/proc", "/proc/sys/kernel ", "sys/kernel", .depth = 9);
}

static void test_searching(UNUSED void **state)
{
    put_tree();
    put_file("program", BYTES("hit\n\0\0\1"));
    put_file("node_modules/m.js", BYTES("hit"));
    struct files_walk_reply reply = SEARCH(".", "a/y.h:2:hit b.c:1:hit ", .pattern = "^h.t$");
    assert_true(reply.cut == 0 && reply.skipped_binaries == 1 && reply.skipped_folders == 2);

    SEARCH(".", "a/x/z.c:1:HIT b.c:1:hit ", "*.c", "hit", .ignore_case = true);
    SEARCH(".", "", .pattern = "h.t", .literal = true);
    SEARCH(".git", ".git/config:1:hit ", .pattern = "hit");
    SEARCH("program", "program:1:hit ", .pattern = "hit");
    assert_int_equal(SEARCH(".", "a/y.h:2:hit ", .pattern = "hit", .max_results = 1).cut,
                     FILES_CUT_RESULTS);

    assert_job_fails(try_search("pipe", (struct files_search){.pattern = "x"}),
                     ERR_INVALID_ARGUMENT, "FIFO");
    assert_job_fails(try_search(".", (struct files_search){.pattern = "f("}), ERR_INVALID_ARGUMENT,
                     "set literal");
    assert_job_fails(try_search(".", (struct files_search){"/a/*", .pattern = "x"}),
                     ERR_INVALID_ARGUMENT, "relative");
}

static void test_search_reads_every_encoding(UNUSED void **state)
{
    put_file("1", BYTES("\xEF\xBB\xBFn\xC3\xA9\r\n"));
    put_file("2", BYTES("x\rn\xE9\r"));
    put_file("3", BYTES("x\0\r\0\n\0n\0\xE9\0"));
    put_file("4", BYTES("\xFE\xFF\0N\0\xC9"));
    SEARCH(".", "1:1:né 2:2:né 3:2:né 4:1:NÉ ", .pattern = "^né$", .ignore_case = true);
}

static void test_context_is_not_repeated(UNUSED void **state)
{
    put_file("f", BYTES("x\nb\nx\nd\ne\nf\ng\nx\n"));
    SEARCH("f", "f:1:x f:2-b f:3:x f:4-d f:7-g f:8:x ", .pattern = "x", .context_lines = 1);
}

static void test_a_giant_line(UNUSED void **state)
{
    /* The needle lies across the end of the first piece. */
    OWNED_BUF text = {0};
    OWNED_BUF expected = {0};
    buf_printf(&text, "[%*sneedle%*s]\nnext", 256 * 1024 - 4, "", 600000, "");
    put_file("f", buf_span(&text));
    buf_printf(&expected, "f:1:...%100sneedle%194s... f:2:next ", "", "");
    SEARCH("f", buf_string(&expected), .pattern = "needle|next");
    SEARCH("f", "", .pattern = "^ | $");
}

static void test_results_are_bounded_in_bytes(UNUSED void **state)
{
    OWNED_BUF text = {0};
    for (int i = 0; i < 5000; i++)
        buf_printf(&text, "%0200d\n", i);
    put_file("f", buf_span(&text));
    struct outcome done = try_search("f", (struct files_search){.pattern = "0"});
    assert_job_ok(done);
    assert_int_equal(done.reply.walk.cut, FILES_CUT_BYTES);
}

static void test_costly_patterns_are_bounded(UNUSED void **state)
{
    put_file("f", BYTES("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!\n"));
    put_file("g", BYTES("aa\n"));
    assert_int_equal(SEARCH(".", "g:1:aa ", .pattern = "^(a|aa)+$").cut, FILES_CUT_PATTERN);

    /* No start is over the match limit, but together they would take many minutes. */
    OWNED_BUF text = {0};
    buf_printf(&text, "%0*d", 4000000, 0);
    put_file("f", buf_span(&text));
    struct files_search search = {.pattern = "(?:0|1){1,}+[2-9]", .max_results = 1};
    int64_t start_ms = clock_monotonic_ms();
    struct outcome done =
        run_job((struct files_request){FILES_SEARCH, "f", 50, .search = search}, BYTES(""));
    assert_job_ok(done);
    assert_true(done.reply.walk.cut & (FILES_CUT_TIME | FILES_CUT_PATTERN));
    assert_in_range(clock_monotonic_ms() - start_ms, 0, 60000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_listing),
        scratch_test(test_depth_and_time_are_bounded),
        scratch_test(test_proc_is_entered_only_on_request),
        scratch_test(test_searching),
        scratch_test(test_search_reads_every_encoding),
        scratch_test(test_context_is_not_repeated),
        scratch_test(test_a_giant_line),
        scratch_test(test_results_are_bounded_in_bytes),
        scratch_test(test_costly_patterns_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
