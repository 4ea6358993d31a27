#include "mcp-server/edge/preview/rewrite.h"
#include "tests/unit/unit.h"

#define ORIGIN "https://3000-sb-abcdefghij.example.org"

typedef void rewriter(struct buf *out, struct span value);

/* `cases` has pairs of a value and what becomes of it, which is NULL if it stays. */
static void check_all(rewriter *rewrite, const char *const *cases, size_t count)
{
    for (size_t i = 0; i < count; i += 2) {
        OWNED_BUF out = {0};
        buf_append_string(&out, "Name: ");
        rewrite(&out, span_of_string(cases[i]));
        assert_string_equal(buf_string(&out) + strlen("Name: "), cases[i + 1] ?: cases[i]);
    }
}

#define check(rewrite, ...)                               \
    do {                                                  \
        static const char *const cases[] = {__VA_ARGS__}; \
        check_all(rewrite, cases, ARRAY_LENGTH(cases));   \
    } while (0)

static void the_last_token_of_a_query_counts(void **state UNUSED)
{
    struct span token;
    assert_true(rewrite_find_token(span_of_string("paddock_token=a&x&paddock_token=b&y"), &token));
    assert_true(span_equal(token, span_of_string("b")));
    assert_false(rewrite_find_token(span_of_string("xpaddock_token=a&b=paddock_token=c"), &token));
}

static void each_cookie_of_a_name_is_found(void **state UNUSED)
{
    struct span rest = span_of_string("an=1; n=2;;m=n=3;\tn = 4 ; n");
    OWNED_BUF found = {0};
    for (struct span value; rewrite_next_cookie(&rest, "n", &value); buf_append_byte(&found, '|'))
        buf_append_span(&found, value);
    assert_string_equal(buf_string(&found), "2|4||");
}

static void referer(struct buf *out, struct span value)
{
    rewrite_referer(out, value, span_of_string(ORIGIN), 3000);
}

static void location(struct buf *out, struct span value)
{
    rewrite_location(out, value, span_of_string(ORIGIN), 3000);
}

static void location_on_port_80(struct buf *out, struct span value)
{
    rewrite_location(out, value, span_of_string(ORIGIN), 80);
}

// clang-format off
static void a_query_loses_its_tokens_and_no_other_byte(void **state UNUSED)
{
    check(rewrite_query,
          "", "",
          "paddock_token=t", "",
          "paddock_token", "",
          "a=%2f&paddock_token=t&b", "?a=%2f&b",
          "paddock_token=t&a&paddock_token=u", "?a",
          "&a&&b=&", "?&a&&b=&",
          "paddock_tokens=1&x=paddock_token", "?paddock_tokens=1&x=paddock_token");
}

static void only_our_cookies_are_kept_from_the_app(void **state UNUSED)
{
    check(rewrite_cookie,
          "paddock_preview=t", "",
          "a=1; paddock_preview=t; b=\"2=3\"; __Host-paddock_preview=u", "a=1; b=\"2=3\"",
          "paddock_preview_x=1; y=paddock_preview", NULL);
}

static void a_referer_names_the_app_as_it_knows_itself(void **state UNUSED)
{
    check(referer,
          ORIGIN, "http://localhost:3000",
          ORIGIN "/a?b&paddock_token=t", "http://localhost:3000/a?b",
          ORIGIN ".evil.test/", NULL,
          ORIGIN ":8443/", NULL,
          "https://chat.test/?paddock_token=t", "https://chat.test/",
          "null", NULL);
}

static void a_location_that_names_the_app_leads_to_the_preview(void **state UNUSED)
{
    check(location,
          "http://localhost:3000", ORIGIN,
          "HTTP://LocalHost:3000/a?b#c", (ORIGIN "/a?b#c"),
          "https://127.0.0.1:3000?a", (ORIGIN "?a"),
          "//[::1]:3000//a", (ORIGIN "//a"),
          "http://0.0.0.0:3000#a", (ORIGIN "#a"),
          "http://localhost:30000/", NULL,
          "http://localhost:3000@example.org/", NULL,
          "http://localhost.example.org:3000/", NULL,
          "http://localhost/", NULL,
          "/a?next=http://localhost:3000/", NULL);
    check(location_on_port_80,
          "http://localhost/a", ORIGIN "/a",
          "http://localhost:80/a", ORIGIN "/a",
          "http://localhost:8080/a", NULL);
}

static void an_app_sets_cookies_for_its_own_host_and_never_ours(void **state UNUSED)
{
    check(rewrite_set_cookie,
          "a=1; Path=/; Expires=Fri, 01 Jan 2100 00:00:00 GMT; HttpOnly", NULL,
          "domain=1; Domain=example.org;\tdOmAiN =.example.org; Secure", "domain=1; Secure",
          "paddock_preview=x; Path=/", "",
          " Paddock_Preview\t=x", "",
          "=paddock_preview=x", "",
          "__host-paddock_preview=; Max-Age=0", "",
          "; paddock_preview=x", "");
}

static void no_directive_for_a_shared_cache_remains(void **state UNUSED)
{
    check(rewrite_cache_control,
          "public, s-maxage=60, max-age=5,immutable", ", max-age=5, immutable",
          "private=\"a, public\", No-Store", ", No-Store",
          "no-cache=\"a, b\"", ", no-cache");
}

static void an_app_clears_no_cookies_of_the_site(void **state UNUSED)
{
    check(rewrite_clear_site_data,
          "\"cookies\"", "",
          "\"cache\", \"cookies\", \"storage\"", "\"cache\", \"storage\"",
          "\"*\"", "\"cache\", \"storage\"");
}
// clang-format on

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_token_of_a_query_counts),
        cmocka_unit_test(each_cookie_of_a_name_is_found),
        cmocka_unit_test(a_query_loses_its_tokens_and_no_other_byte),
        cmocka_unit_test(only_our_cookies_are_kept_from_the_app),
        cmocka_unit_test(a_referer_names_the_app_as_it_knows_itself),
        cmocka_unit_test(a_location_that_names_the_app_leads_to_the_preview),
        cmocka_unit_test(an_app_sets_cookies_for_its_own_host_and_never_ours),
        cmocka_unit_test(no_directive_for_a_shared_cache_remains),
        cmocka_unit_test(an_app_clears_no_cookies_of_the_site),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
