#include <ctype.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/files/support.h"

static struct outcome edit(const char *old_text, const char *new_text, bool all)
{
    struct files_edit change = {span_of_string(old_text), span_of_string(new_text), all};
    return run_job((struct files_request){FILES_EDIT, "file", .edit = change}, BYTES(""));
}

static void test_a_file_as_windows_saves_it(UNUSED void **state)
{
    put_file("file", BYTES("\xFF\xFEx\0\r\0\n\0y\0\r\0\n\0z\0"));
    assert_int_equal(chmod("file", 0751), 0);
    struct outcome done = edit("y\nz", "é\n\nz", false);
    assert_job_ok(done);
    assert_file("file", BYTES("\xFF\xFEx\0\r\0\n\0\xE9\0\r\0\n\0\r\0\n\0z\0"));
    assert_int_equal(done.reply.change.replacements, 1);
    assert_int_equal(done.reply.change.first_line, 2);
    assert_int_equal(done.reply.change.charset, CHARSET_UTF16LE);
    assert_int_equal(done.reply.change.mode, 0751);
}

static void test_a_character_that_the_encoding_lacks(UNUSED void **state)
{
    put_file("file", BYTES("caf\xE9 1\n"));
    assert_job_fails(edit("1", "→", false), ERR_INVALID_ARGUMENT, "has no \"→\" (U+2192)");
    assert_file("file", BYTES("caf\xE9 1\n"));
    assert_int_equal(count_entries("."), 1);

    assert_job_ok(edit("café 1", "thé 1€", false));
    assert_file("file", BYTES("th\xE9 1\x80\n"));
}

static void test_several_matches_are_shown(UNUSED void **state)
{
    put_file("file", BYTES("x = 1\r\ny = 2\r\n  x = 1;\r\n"));
    assert_job_fails(edit("x = 1", "x = 3", false), ERR_INVALID_ARGUMENT, "matches 2 places");
    assert_job_fails(edit("x = 1", "x = 3", false), ERR_INVALID_ARGUMENT, "\n1|x = 1\n3|  x = 1;");

    struct outcome done = edit("x = 1", "x = 3", true);
    assert_job_ok(done);
    assert_int_equal(done.reply.change.replacements, 2);
    assert_file("file", BYTES("x = 3\r\ny = 2\r\n  x = 3;\r\n"));
}

static void test_no_match_shows_the_nearest(UNUSED void **state)
{
    put_file("file",
             BYTES("import os\n\ndef total(items):\n\treturn sum(items) + 1\n\nprint(2)\n"));
    assert_job_fails(edit("def total(items):\n    return", "x", false), ERR_INVALID_ARGUMENT,
                     "indentation:\n3|def total(items):\n4|\treturn sum(items) + 1\nCopy");
    assert_job_fails(edit("retrun sum(item) + 1", "x", false), ERR_INVALID_ARGUMENT,
                     "nearest text is:\n4|\treturn sum(items) + 1\nCopy");
    assert_job_fails(edit("return sum(items) - 1", "return sum(items) + 1", false),
                     ERR_INVALID_ARGUMENT, "new_text is already at line 4");
    assert_job_fails(edit("QWXZ_JKV", "x", false), ERR_INVALID_ARGUMENT, "Nothing like it");
}

static void test_a_long_old_text_is_shown_where_it_differs(UNUSED void **state)
{
    OWNED_BUF file = {0};
    OWNED_BUF old_text = {0};
    for (int line = 1; line <= 300; line++) {
        buf_printf(&file, "value_%d = compute(%d)\n", line, line);
        if (line > 100 && line < 200)
            buf_printf(&old_text, "value_%d = compute(%d)\n", line, line == 170 ? 0 : line);
    }
    put_file("file", buf_span(&file));
    assert_job_fails(edit(buf_string(&old_text), "", false), ERR_INVALID_ARGUMENT,
                     "\n170|value_170 = compute(170)\n");
}

/* Quadratic work would take hours here. */
static void test_repetitive_text_takes_linear_time(UNUSED void **state)
{
    OWNED_BUF text = {0};
    buf_printf(&text, "%0*d", 4000000, 0);
    put_file("file", buf_span(&text));
    buf_truncate(&text, 500000);
    assert_job_fails(edit(buf_string(&text), "", false), ERR_INVALID_ARGUMENT, "3500001 places");
    buf_append_byte(&text, '1');
    assert_job_fails(edit(buf_string(&text), "", false), ERR_INVALID_ARGUMENT, "\n1|");
}

static void test_refusals(UNUSED void **state)
{
    assert_job_fails(edit("a", "b", false), ERR_NOT_FOUND, "does not exist");
    put_file("file", BYTES(""));
    assert_job_fails(edit("a", "b", false), ERR_INVALID_ARGUMENT, "file is empty");
    put_file("file", BYTES("a"));
    assert_job_fails(edit("", "b", false), ERR_INVALID_ARGUMENT, "file_write");
    assert_job_fails(edit("a", "a", false), ERR_INVALID_ARGUMENT, "the same");
    put_file("file", BYTES("a\0\0\1"));
    assert_job_fails(edit("a", "b", false), ERR_INVALID_ARGUMENT, "binary");
    assert_int_equal(truncate("file", 65 * MIB), 0);
    assert_job_fails(edit("a", "b", false), ERR_LIMIT, "64 MiB");
}

static void test_edits_at_once_all_apply(UNUSED void **state)
{
    put_file("file", BYTES("abcdefghijklmnop"));
    for (const char *at = "abcdefghijklmnop"; *at != '\0'; at++)
        if (fork() == 0)
            _exit(edit((char[]){*at, '\0'}, (char[]){(char)toupper(*at), '\0'}, false).result);

    for (int status; wait(&status) > 0;)
        assert_int_equal(status, 0);
    assert_file("file", BYTES("ABCDEFGHIJKLMNOP"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_a_file_as_windows_saves_it),
        scratch_test(test_a_character_that_the_encoding_lacks),
        scratch_test(test_several_matches_are_shown),
        scratch_test(test_no_match_shows_the_nearest),
        scratch_test(test_a_long_old_text_is_shown_where_it_differs),
        scratch_test(test_repetitive_text_takes_linear_time),
        scratch_test(test_refusals),
        scratch_test(test_edits_at_once_all_apply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
