#include "runtime/image/scrub.h"
#include "tests/unit/unit.h"

/* A NULL `expected` is the text itself. */
static void assert_scrubs(const char *name, const char *text, const char *expected)
{
    OWNED_BUF out = {0};
    assert_true(scrub_config(&out, name, span_of_string(text)));
    assert_string_equal(buf_string(&out), expected ? expected : text);
}

static void test_urls_lose_their_credentials(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"deb https://ann:pw@example.org/debian a\n", "deb https://example.org/debian a\n"},
        {"https://only-a-token@example.org", "https://example.org"},
        {"https://ann@example.com:p@w@example.org/", "https://example.org/"},
        {"https://ann:p/w@example.org/@scope", "https://example.org/@scope"},
        {"https://ann:it's@example.org/", "https://example.org/"},
        {"Proxy \"http://a:b@proxy:3128\";", "Proxy \"http://proxy:3128\";"},
        {"a://b:c@d e://f:g@[::1]:80/", "a://d e://[::1]:80/"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_scrubs("sources.list", cases[i][0], cases[i][1]);
}

static void test_other_text_is_unchanged(UNUSED void **state)
{
    static const char *const cases[] = {
        "",
        "://",
        "https://example.org:4873/@scope/name",
        "http://[::1]/@scope",
        "https://example.org ann@example.org\r\n",
        "<a href=\"http://example.org\">ann@example.org</a>",
        "password\t[success=1 default=ignore]\tpam_unix.so\n",
        "challengePassword_min = 4\n",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        assert_scrubs("any", cases[i], NULL);
}

static void test_secret_settings_lose_their_values(UNUSED void **state)
{
    assert_scrubs("net.properties", "http.proxyPassword=a b\r\nhttp.proxyPort=80",
                  "http.proxyPassword=\r\nhttp.proxyPort=80");
    assert_scrubs("any", "# API_TOKEN = \"abc\" # old\n", "# API_TOKEN = \"\" # old\n");
    assert_scrubs("apt.conf", "A { Password \"x\"; Secret \"y\"; Port \"1\"; };",
                  "A { Password \"\"; Secret \"\"; Port \"1\"; };");
    assert_scrubs("Renviron.site", "GITHUB_PAT=a\nAWS_SECRET_ACCESS_KEY=b\nR_PAPERSIZE=a4\n",
                  "GITHUB_PAT=\nAWS_SECRET_ACCESS_KEY=\nR_PAPERSIZE=a4\n");
    assert_scrubs("php.ini", "mysqli.default_pw = a\n", "mysqli.default_pw = \n");
    assert_scrubs("pip.conf", "index-url = https://example.org/?token=a\n",
                  "index-url = https://example.org/?token=\n");
    assert_scrubs("any", "token=\"never closed", "token=\"");
}

static void test_npm_and_pip_keep_only_their_mirrors(UNUSED void **state)
{
    assert_scrubs("npmrc",
                  "registry=https://a:b@example.org/\n"
                  "//example.org/:_authToken=abc\n"
                  "; abc\n"
                  "@team:registry = https://example.org/team\n"
                  "otp=123456\n",
                  "registry=https://example.org/\n"
                  "@team:registry = https://example.org/team\n");
    assert_scrubs("pip.conf",
                  "[global]\n"
                  "extra-index-url =\n"
                  "    https://a:b@example.org/simple\n"
                  "client-cert =\n"
                  "    /root/abc.pem\n",
                  "[global]\n"
                  "extra-index-url =\n"
                  "    https://example.org/simple\n");
}

static void test_a_private_key_is_refused(UNUSED void **state)
{
    OWNED_BUF out = {0};
    assert_false(scrub_config(&out, "a.pem", span_of_string("-----BEGIN RSA PRIVATE KEY-----\n")));
    assert_false(scrub_config(&out, "a.asc", span_of_string("--BEGIN PGP PRIVATE KEY BLOCK-----")));
    assert_int_equal(out.length, 0);
}

static void test_binary_data_is_unchanged(UNUSED void **state)
{
    static const char data[] = "\0token=x a://b:c@d";
    OWNED_BUF out = {0};
    assert_true(scrub_config(&out, "ld.so.cache", span_of(data, sizeof(data))));
    assert_true(span_equal(buf_span(&out), span_of(data, sizeof(data))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_urls_lose_their_credentials),
        cmocka_unit_test(test_other_text_is_unchanged),
        cmocka_unit_test(test_secret_settings_lose_their_values),
        cmocka_unit_test(test_npm_and_pip_keep_only_their_mirrors),
        cmocka_unit_test(test_a_private_key_is_refused),
        cmocka_unit_test(test_binary_data_is_unchanged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
