#include "runtime/network/proxy_settings.h"
#include "tests/unit/unit.h"

static void assert_url(const char *text, const char *host, uint16_t port, const char *header)
{
    struct err err;
    struct proxy_url url;
    assert_ok(proxy_url_parse(text, &url, &err), err);
    assert_string_equal(url.host, host);
    assert_int_equal(url.port, port);
    assert_string_equal(buf_string(&url.authorization), header);
    buf_free(&url.authorization);
}

static void test_urls(void **state UNUSED)
{
    assert_url("proxy.test:3128", "proxy.test", 3128, "");
    assert_url("HTTP://proxy.test/", "proxy.test", 80, "");
    assert_url("http://me:p%40ss@[fd00::1]:8080/", "fd00::1", 8080,
               "Proxy-Authorization: Basic bWU6cEBzcw==\r\n");
}

static void test_refusal_shows_no_password(void **state UNUSED)
{
    const char *const urls[] = {"socks5://me:hidden@proxy.test", "http://me:hidden@:1",
                                "http://me:hidden@proxy.test:99999"};
    for (size_t i = 0; i < ARRAY_LENGTH(urls); i++) {
        struct err err;
        struct proxy_url url;
        assert_int_equal(proxy_url_parse(urls[i], &url, &err), -1);
        assert_null(strstr(err.message, "hidden"));
    }
}

static bool has(const char *list, const char *host, uint16_t port)
{
    struct err err;
    struct address address;
    struct host_name name;
    if (address_parse(host, &address) == 0)
        return no_proxy_has(list, NULL, &address, port);
    assert_ok(host_name_parse(span_of_string(host), &name, &err), err);
    return no_proxy_has(list, &name, NULL, port);
}

static void test_exceptions(void **state UNUSED)
{
    const char *list = " .Corp.test,, db.test:5432 10.0.0.0/8,[fd00::1]:443,fd01::/16";
    assert_true(has(list, "corp.test", 80) && has(list, "a.b.corp.test", 80));
    assert_false(has(list, "notcorp.test", 80));
    assert_true(has(list, "db.test", 5432) && !has(list, "db.test", 80));
    assert_true(has(list, "10.1.2.3", 80) && !has(list, "11.1.2.3", 80));
    assert_true(has(list, "fd00::1", 443) && has(list, "fd01::9", 80) && !has(list, "fd00::1", 80));
    assert_true(has("*", "any.test", 80) && !has("", "any.test", 80));
}

static void test_the_hosts_of_urls(void **state UNUSED)
{
    const char *list = "*.corp.test,s3.test:9000,fd00::/8";
    const char *const direct[] = {"s3.Corp.test", "s3.test", "[fd00::1]", "localhost",
                                  "127.0.0.2",    "[::1]",   "::1"};
    for (size_t i = 0; i < ARRAY_LENGTH(direct); i++)
        assert_true(proxy_is_bypassed(list, direct[i], 9000));
    assert_false(proxy_is_bypassed(list, "s3.test", 443) ||
                 proxy_is_bypassed(list, "other.test", 9000));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_urls),
        cmocka_unit_test(test_refusal_shows_no_password),
        cmocka_unit_test(test_exceptions),
        cmocka_unit_test(test_the_hosts_of_urls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
