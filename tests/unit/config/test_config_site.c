#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/config/site.h"
#include "tests/unit/unit.h"

#define OWNED_SITE CLEANUP(site_free) struct site
#define TLS "'tls': {'certificate': 'chain.pem', 'key': 'private.pem'}"
#define ID "sb-0123456789"

/* With ' for ". */
static json_t *document_of(const char *members)
{
    OWNED_BUF text = {0};
    buf_printf(&text, "{%s}", members);
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] == '\'')
            text.data[i] = '"';
    struct err err;
    json_t *document = NULL;
    assert_ok(json_parse(buf_span(&text), &document, &err), err);
    return document;
}

static struct site site_of(const char *members)
{
    struct err err;
    struct site site = {0};
    OWNED_JSON *document = document_of(members);
    assert_ok(site_from_config(document, &site, &err), err);
    return site;
}

static void assert_origin(const struct site_origin *origin, const char *expected)
{
    OWNED_BUF text = {0};
    site_origin_put(&text, origin);
    assert_string_equal(buf_string(&text), expected);
}

static void an_origin_has_one_plain_form(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"http://Example.ORG:80", "http://example.org"},
        {"https://example.org:443", "https://example.org"},
        {"https://example.org:80", "https://example.org:80"},
        {"http://127.0.0.1:65535", "http://127.0.0.1:65535"},
        {"http://[0:0::1]", "http://[::1]"},
        {"https://[2001:DB8::1]:8443", "https://[2001:db8::1]:8443"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct site_origin given = {0};
        struct site_origin plain = {0};
        assert_int_equal(site_origin_parse(span_of_string(cases[i][0]), &given), 0);
        assert_int_equal(site_origin_parse(span_of_string(cases[i][1]), &plain), 0);
        assert_origin(&given, cases[i][1]);
        assert_true(site_origin_equal(&given, &plain));
        plain.is_https = !plain.is_https;
        assert_false(site_origin_equal(&given, &plain));
    }
}

static void what_could_be_read_in_two_ways_is_refused(void **state UNUSED)
{
    /* clang-format off */
    static const char *const authorities[] = {
        "", ":80", "a:", "a:0", "a:080", "a:65536", "a:+80", "a:80:80", "a:80 ", " a", "a.", "a..b",
        "me@a", "a/", "a\\b", "a#b", "a,b", "*.a", "%61", "127.1", "127.0.0.01", "0x7f.0.0.1",
        "2130706433", "::1", "[", "[]", "[::1", "[::1]80", "[::1]]", "[::1%lo]", "[127.0.0.1]",
        "[::ffff:127.0.0.1]", "[a]",
    };
    static const char *const origins[] = {
        "null", "a", "//a", "ws://a", "http:/a", "http://", "http://a/", "http://a http://b",
    };
    /* clang-format on */
    struct site_origin origin;
    for (size_t i = 0; i < ARRAY_LENGTH(authorities); i++)
        if (site_authority_parse(span_of_string(authorities[i]), &origin.authority) == 0)
            fail_msg("took \"%s\"", authorities[i]);
    for (size_t i = 0; i < ARRAY_LENGTH(origins); i++)
        if (site_origin_parse(span_of_string(origins[i]), &origin) == 0)
            fail_msg("took \"%s\"", origins[i]);
    assert_int_equal(site_authority_parse(span_of("127.0.0.1\0a", 11), &origin.authority), -1);
}

static void the_origin_and_the_preview_domain_follow_from_the_keys(void **state UNUSED)
{
    static const char *const cases[][3] = {
        {"", "http://127.0.0.1:7433", "localhost"},
        {"'listen': '[::1]:80'", "http://[::1]", "localhost"},
        {"'listen': 'localhost:81'", "http://localhost:81", "localhost"},
        {"'listen': '127.0.0.2:81'", "http://127.0.0.2:81", ""},
        {"'listen': '0.0.0.0:443', " TLS, "https://localhost", "localhost"},
        {"'listen': '[::]:81', 'behind_proxy': true", "http://localhost:81", "localhost"},
        {"'listen': '192.0.2.1:81', " TLS, "https://192.0.2.1:81", ""},
        {"'public_url': 'https://P.example/'", "https://p.example", "p.example"},
        {"'public_url': 'http://192.0.2.1:81'", "http://192.0.2.1:81", ""},
        {"'preview_domain': '*.Apps.example'", "http://127.0.0.1:7433", "apps.example"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        OWNED_SITE site = site_of(cases[i][0]);
        assert_origin(&site.origin, cases[i][1]);
        assert_string_equal(site.preview_domain, cases[i][2]);
        assert_int_equal(site.may_move,
                         !strstr(cases[i][0], "listen") && !strstr(cases[i][0], "public_url"));
    }
}

static void a_bad_setting_is_named_with_its_fix(void **state UNUSED)
{
    static const char *const cases[][3] = {
        {"'listen': '7433'", "\"listen\"", "127.0.0.1:7433"},
        {"'listen': '127.0.0.1'", "\"listen\"", "127.0.0.1:7433"},
        {"'listen': '127.0.0.1:1:0'", "\"listen\"", "127.0.0.1:7433"},
        {"'listen': 'example.org:80'", "\"listen\"", "127.0.0.1:7433"},
        {"'listen': '0.0.0.0:80'", "\"listen\"", "behind_proxy"},
        {"'listen': '[::]:80', 'behind_proxy': false", "\"listen\"", "tls"},
        {"'public_url': 'https://example.org/paddock'", "\"public_url\"", "no path"},
        {"'public_url': ''", "\"public_url\"", "https://"},
        {"'preview_domain': 'https://example.org'", "\"preview_domain\"", "no scheme"},
        {"'preview_domain': '192.0.2.1'", "\"preview_domain\"", "not a domain"},
        {"'allowed_origins': ['https://a', '*']", "\"allowed_origins\"", "no wildcard"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct err err;
        struct site site;
        OWNED_JSON *document = document_of(cases[i][0]);
        assert_int_equal(site_from_config(document, &site, &err), -1);
        assert_contains(err.message, cases[i][1]);
        assert_contains(err.message, cases[i][2]);
    }
}

static void a_preview_is_known_by_its_name(void **state UNUSED)
{
    struct err err;
    struct site_origin origin;
    struct sandbox_id id = {ID};
    uint16_t port = 0;
    OWNED_SITE site = site_of("'public_url': 'https://p.example:8443'");
    assert_ok(site_preview_origin(&site, &id, 3000, &origin, &err), err);
    assert_origin(&origin, "https://3000-" ID ".p.example:8443");

    id = (struct sandbox_id){""};
    assert_true(site_is_preview(&site, origin.authority.host, &id, &port));
    assert_string_equal(id.text, ID);
    assert_int_equal(port, 3000);
    assert_true(site_is_preview(&site, "80-" ID ".localhost", &id, &port));

    /* clang-format off */
    static const char *const others[] = {
        "p.example", "80-" ID, "80-" ID ".", "-" ID ".p.example", "0-" ID ".p.example",
        "080-" ID ".p.example", "65536-" ID ".p.example", "80-" ID "0.p.example",
        "80-sb-012345678i.p.example", "a.80-" ID ".p.example", "80-" ID ".a.p.example",
        "80-" ID ".p.example.org",
    };
    /* clang-format on */
    for (size_t i = 0; i < ARRAY_LENGTH(others); i++)
        if (site_is_preview(&site, others[i], &id, &port))
            fail_msg("took \"%s\"", others[i]);

    OWNED_SITE nameless = site_of("'public_url': 'https://192.0.2.1'");
    assert_false(site_is_preview(&nameless, "80-" ID ".", &id, &port));
    assert_int_equal(site_preview_origin(&nameless, &id, 80, &origin, &err), -1);
    assert_contains(err.message, "preview_domain");
}

static void the_export_holds_only_the_site_and_takes_the_real_port(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"'listen': '127.0.0.1:0', 'proxy': 'private', " TLS, "https://127.0.0.1:4000"},
        {"'public_url': 'http://p.example', " TLS, "http://p.example"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct err err;
        OWNED_FD fd = -1;
        OWNED_BUF text = {0};
        OWNED_SITE site = {0};
        OWNED_JSON *document = document_of(cases[i][0]);
        json_object_set_new(document, "allowed_origins", json_pack("[s]", "http://a"));
        assert_ok(site_export(document, &fd, &err), err);
        assert_int_equal(write(fd, "x", 1), -1);
        assert_int_equal(sealed_read(fd, KIB, &text), 0);
        assert_null(strstr(buf_string(&text), "private"));

        assert_ok(site_import(fd, 4000, &site, &err), err);
        assert_origin(&site.origin, cases[i][1]);
        assert_int_equal(site.port, 4000);
        assert_true(site.has_tls);
        assert_int_equal(json_array_size(site.allowed_origins), 1);
    }
}

static void a_runner_listens_anywhere_and_ignores_tls(void **state UNUSED)
{
    OWNED_SITE open = site_of("'listen': '0.0.0.0:7433', 'cluster': {}");
    assert_true(open.is_runner);
    OWNED_SITE shared = site_of("'cluster': {}, " TLS);
    assert_false(shared.has_tls);
    assert_false(shared.may_move);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_origin_has_one_plain_form),
        cmocka_unit_test(what_could_be_read_in_two_ways_is_refused),
        cmocka_unit_test(the_origin_and_the_preview_domain_follow_from_the_keys),
        cmocka_unit_test(a_bad_setting_is_named_with_its_fix),
        cmocka_unit_test(a_preview_is_known_by_its_name),
        cmocka_unit_test(the_export_holds_only_the_site_and_takes_the_real_port),
        cmocka_unit_test(a_runner_listens_anywhere_and_ignores_tls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
