#include "runtime/base/mask.h"
#include "tests/unit/unit.h"

#define ROUNDS 20000
#define VALUES 3
#define TEXT_MAX 60

/* A fixed sequence, so that a failure can be repeated. */
static size_t random_below(size_t limit)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (state >> 33) % limit;
}

/* With so few letters, values overlap themselves and each other all the time. */
static void random_text(char *out, size_t length)
{
    for (size_t i = 0; i < length; i++)
        out[i] = "aab"[random_below(3)];
    out[length] = '\0';
}

static void any_split_hides_exactly_the_bytes_of_values(void **state UNUSED)
{
    for (int round = 0; round < ROUNDS; round++) {
        char text[TEXT_MAX + 1];
        char expected[TEXT_MAX + 1];
        size_t length = random_below(TEXT_MAX);
        random_text(text, length);
        memcpy(expected, text, length + 1);

        struct mask mask = {0};
        for (int i = 0; i < VALUES; i++) {
            char value[10];
            random_text(value, random_below(sizeof(value)));
            mask_add(&mask, span_of_string(value));
            for (size_t at = 0; at < length; at++)
                if (strncmp(text + at, value, strlen(value)) == 0)
                    memset(expected + at, MASK_BYTE, strlen(value));
        }

        OWNED_BUF out = {0};
        for (size_t at = 0, piece; at < length; at += piece) {
            piece = random_below(8);
            mask_feed(&mask, span_slice(span_of(text, length), at, piece), false, &out);
        }
        mask_feed(&mask, span_of_string(""), true, &out);
        assert_string_equal(buf_string(&out), expected);

        bool differs = strcmp(text, expected) != 0;
        assert_int_equal(mask_apply(&mask, (uint8_t *)text, length), differs);
        assert_string_equal(text, expected);
        mask_free(&mask);
    }
}

static void only_what_may_start_a_value_is_held(void **state UNUSED)
{
    struct mask mask = {0};
    OWNED_BUF out = {0};
    mask_add(&mask, span_of_string("secret"));
    mask_feed(&mask, span_of_string("a secret"), false, &out);
    assert_string_equal(buf_string(&out), "a ******");
    mask_feed(&mask, span_of_string(", a sec"), false, &out);
    assert_string_equal(buf_string(&out), "a ******, a ");
    mask_feed(&mask, span_of_string("ond"), false, &out);
    assert_string_equal(buf_string(&out), "a ******, a second");
    mask_free(&mask);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_split_hides_exactly_the_bytes_of_values),
        cmocka_unit_test(only_what_may_start_a_value_is_held),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
