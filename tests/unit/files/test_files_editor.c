#include "runtime/init/files/editor.h"
#include "tests/unit/files/support.h"

/* Replaces every match, and returns how many there were. */
static size_t apply(struct span file, enum charset charset, struct span old_text,
                    struct span new_text, struct buf *out)
{
    struct err err;
    OWNED_EDITOR *editor = NULL;
    struct files_edit edit = {old_text, new_text, true};
    assert_ok(editor_new(file, charset, &edit, &editor, &err), err);

    size_t copied = 0;
    struct editor_splice splice;
    for (size_t i = 0; i < editor_match_count(editor); i++) {
        assert_int_equal(editor_next(editor, &splice, &err), 1);
        buf_append_span(out, span_slice(file, copied, splice.offset - copied));
        buf_append_span(out, splice.bytes);
        copied = splice.offset + splice.length;
    }
    assert_int_equal(editor_next(editor, &splice, &err), 0);
    buf_append_span(out, span_slice(file, copied, SIZE_MAX));
    return editor_match_count(editor);
}

static void check(const char *file, const char *old_text, const char *new_text,
                  const char *expected)
{
    OWNED_BUF out = {0};
    struct span bytes = span_of_string(file);
    apply(bytes, charset_detect(bytes, true).charset, span_of_string(old_text),
          span_of_string(new_text), &out);
    assert_bytes(buf_span(&out), span_of_string(expected));
}

static void test_new_text_is_literal(UNUSED void **state)
{
    check("a.c abc", "a.c", "$& $1 \\1 $$", "$& $1 \\1 $$ abc");
    check("aaaaa", "aa", "aaa", "aaaaaaa");
    check("aabaabaac", "aabaac", "", "aab");
}

static void test_new_lines_take_the_endings_of_the_file(UNUSED void **state)
{
    check("a\r\nb\r\nc", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc");
    check("a\r\nb\r\nc", "a\r\nb", "x\ny", "x\r\ny\r\nc");
    check("a\r\nb", "b", "b\nc", "a\r\nb\r\nc");
    check("a\rb\r", "a\nb\n", "a\nx\nb\n", "a\rx\rb\r");
    check("a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n");
    check("one line", "one ", "1\r\n2\n", "1\r\n2\nline");
}

static void test_mixed_endings_stay_as_they_are(UNUSED void **state)
{
    check("a\r\nb\nc\rd\n", "a\nb\nc\nd", "A\nb\nc\nD", "A\r\nb\nc\rD\n");
    check("a\nb\nc\r\nd\n", "c", "c\nx", "a\nb\nc\r\nx\r\nd\n");
    check("1%\r2%\r3%\rdone\n", "1%", "0%\n1%", "0%\n1%\r2%\r3%\rdone\n");
}

static void test_endings_can_be_changed_on_purpose(UNUSED void **state)
{
    check("a\r\nb\nc\r\n", "\r\n", "\n", "a\nb\nc\n");
    check("a\r\nb\nc\r\n", "\n", "\r\n", "a\r\nb\r\nc\r\n");
    check("a\r\nb\nc\r\n", "\r", "", "a\nb\nc\n");
    check("a\nb\n", "\r", "", "a\nb\n");
    check("a\r\nb\r\n", "a\r", "x\r", "x\r\nb\r\n");
}

static void test_invalid_bytes_survive_inside_a_match(UNUSED void **state)
{
    check("é a\xFF"
          "b\xFE"
          "c",
          "a�b�c", "X�b�Y",
          "é X\xFF"
          "b\xFE"
          "Y");
    check("é a\xFF"
          "b",
          "a�b", "ab", "é ab");
}

static void test_a_match_starts_on_a_character(UNUSED void **state)
{
    /* These are U+4100 U+4200, whose middle bytes would read as "A". */
    OWNED_BUF out = {0};
    assert_int_equal(apply(BYTES("\0A\0B"), CHARSET_UTF16LE, BYTES("A"), BYTES("x"), &out), 0);
}

static void test_overlapping_matches_are_ambiguous(UNUSED void **state)
{
    struct err err;
    OWNED_EDITOR *editor = NULL;
    struct files_edit edit = {BYTES("}\n}"), BYTES("}"), false};
    assert_ok(editor_new(BYTES("x\r\n}\r\n}\r\n}"), CHARSET_UTF8, &edit, &editor, &err), err);
    assert_int_equal(editor_match_count(editor), 2);
    assert_int_equal(editor_places(editor)[0].line, 2);
    assert_int_equal(editor_places(editor)[1].line, 3);
}

static uint32_t below(uint64_t *seed, uint32_t bound)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*seed >> 33) % bound;
}

/* Text, both as a model sees it and as the file holds it. */
struct sample {
    struct buf shown;
    struct buf bytes;
};

static void sample_free(struct sample *sample)
{
    buf_free(&sample->shown);
    buf_free(&sample->bytes);
}

static void add(struct sample *sample, enum charset charset, const char *shown, const char *held)
{
    struct err err;
    buf_append_string(&sample->shown, shown);
    assert_ok(charset_encode_text(charset, span_of_string(held), &sample->bytes, &err), err);
}

static void add_random(struct sample *sample, enum charset charset, uint64_t *seed, bool untidy)
{
    static const char *const words[] = {"a", " ", "\t", "$1", "\\", "é", "€", "😀", "\u0A0D"};
    static const char *const endings[] = {"\nx", "\r\nx", "\rx"};
    static const char *const damage[CHARSET_COUNT] = {
        [CHARSET_UTF8] = "\xFF",
        [CHARSET_UTF16LE] = "\xDC\xDC",
        [CHARSET_UTF16BE] = "\xDC\xDC",
        [CHARSET_UTF32LE] = "\xFF\xFF\xFF\xFF",
        [CHARSET_UTF32BE] = "\xFF\xFF\xFF\xFF",
    };

    for (uint32_t count = below(seed, 12); count > 0; count--) {
        uint32_t kind = untidy ? below(seed, 4) : 0;
        if (kind == 2) {
            add(sample, charset, "\nx", endings[below(seed, ARRAY_LENGTH(endings))]);
        } else if (kind == 3 && damage[charset]) {
            add(sample, charset, "�", "");
            buf_append_string(&sample->bytes, damage[charset]);
        } else {
            size_t usable = ARRAY_LENGTH(words) - (charset == CHARSET_WINDOWS_1252 ? 2 : 0);
            const char *word = words[below(seed, usable)];
            add(sample, charset, word, word);
        }
    }
}

enum part {
    BEFORE,
    LEADING,
    OLD,
    MIDDLE,
    OLD_TOO,
    TRAILING,
    AFTER,
    NEW,
    NEW_TOO,
    PART_COUNT
};

static void join(const struct sample *parts, const enum part *order, struct sample *out)
{
    for (; *order != PART_COUNT; order++) {
        buf_append_span(&out->shown, buf_span(&parts[*order].shown));
        buf_append_span(&out->bytes, buf_span(&parts[*order].bytes));
    }
}

/* Two words change, amid and around text with any endings and damage. No other byte may. */
static void test_an_edit_changes_no_other_byte(UNUSED void **state)
{
    static const enum part orders[][8] = {
        {BEFORE, LEADING, OLD, MIDDLE, OLD_TOO, TRAILING, AFTER, PART_COUNT},
        {BEFORE, LEADING, NEW, MIDDLE, NEW_TOO, TRAILING, AFTER, PART_COUNT},
        {LEADING, OLD, MIDDLE, OLD_TOO, TRAILING, PART_COUNT},
        {LEADING, NEW, MIDDLE, NEW_TOO, TRAILING, PART_COUNT},
    };

    uint64_t seed = 20260131;
    for (int round = 0; round < 20000; round++) {
        enum charset charset = below(&seed, CHARSET_COUNT);
        struct sample parts[PART_COUNT] = {0};
        add(&parts[OLD], charset, "OLD", "OLD");
        add(&parts[NEW], charset, "NEW", "NEW");
        for (enum part part = 0; part < PART_COUNT; part++)
            add_random(&parts[part], charset, &seed, part != OLD && part != OLD_TOO && part < NEW);

        struct sample joined[ARRAY_LENGTH(orders)] = {0};
        for (size_t i = 0; i < ARRAY_LENGTH(orders); i++)
            join(parts, orders[i], &joined[i]);

        OWNED_BUF out = {0};
        assert_int_equal(apply(buf_span(&joined[0].bytes), charset, buf_span(&joined[2].shown),
                               buf_span(&joined[3].shown), &out),
                         1);
        assert_bytes(buf_span(&out), buf_span(&joined[1].bytes));

        for (size_t i = 0; i < ARRAY_LENGTH(joined); i++)
            sample_free(&joined[i]);
        for (size_t i = 0; i < ARRAY_LENGTH(parts); i++)
            sample_free(&parts[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_new_text_is_literal),
        cmocka_unit_test(test_new_lines_take_the_endings_of_the_file),
        cmocka_unit_test(test_mixed_endings_stay_as_they_are),
        cmocka_unit_test(test_endings_can_be_changed_on_purpose),
        cmocka_unit_test(test_invalid_bytes_survive_inside_a_match),
        cmocka_unit_test(test_a_match_starts_on_a_character),
        cmocka_unit_test(test_overlapping_matches_are_ambiguous),
        cmocka_unit_test(test_an_edit_changes_no_other_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
