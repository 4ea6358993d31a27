/* What the gateway keeps in its folder: secrets, its authority, and the trust files. */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "runtime/base/fd.h"
#include "runtime/base/unix_socket.h"
#include "runtime/gateway/inspect/trust.h"
#include "runtime/gateway/protocol.h"
#include "runtime/gateway/secrets/secret.h"
#include "tests/unit/inspect/fixture.h"
#include "tests/unit/unit.h"

static struct err err;

struct call {
    struct socket *socket;
    const char *request;
    char answer[4096];
};

static void run_call(void *context)
{
    struct call *call = context;
    socket_write_all(call->socket, span_of_string(call->request), FIBER_FOREVER);
    socket_write_all(call->socket, span_of_string("\n"), FIBER_FOREVER);
    shutdown(socket_fd(call->socket), SHUT_WR);
    size_t length = 0;
    for (ssize_t got = 1; got > 0; length += (size_t)MAX(got, 0))
        got = socket_read(call->socket, call->answer + length, sizeof(call->answer) - 1 - length,
                          FIBER_FOREVER);
    fiber_stop_loop();
}

/* The answer is valid until the next call. */
static const char *ask(const char *request)
{
    static struct call call;
    call = (struct call){.request = request};
    int fd = -1;
    OWNED_FD dir_fd = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    assert_ok(unix_socket_connect(dir_fd, GATEWAY_ADMIN_SOCKET_NAME, SOCK_NONBLOCK, &fd, &err),
              err);
    assert_ok(socket_new(fd, &call.socket, &err), err);
    fixture_run(run_call, &call);
    socket_close(&call.socket);
    return call.answer;
}

static void assert_answer(const char *request, const char *part)
{
    /* Single quotes spare the tests their backslashes. */
    OWNED char *json = strdup(request);
    for (char *at = json; at && (at = strchr(at, '\''));)
        *at = '"';
    const char *answer = ask(json);
    assert_contains(answer, part);
}

static struct stat stat_of(const char *name)
{
    struct stat status = {0};
    assert_int_equal(stat(name, &status), 0);
    return status;
}

static void bad_secrets_are_refused_with_the_reason(void **state UNUSED)
{
#define SET "{'op': 'set', 'name': 'A', "
#define HOSTS "'hosts': ['a.test'], "
    unsigned changes = fixture_changes;
    assert_answer("{'op': 'set', 'name': '1A', " HOSTS "'value': 'YQ=='}", "environment variable");
    assert_answer(SET "'value': 'YQ=='}", "--host");
    assert_answer(SET "'hosts': ['192.0.2.1'], 'value': 'YQ=='}", "is an address");
    assert_answer(SET HOSTS "'value': ''}", "empty");
    assert_answer(SET HOSTS "'value': 'YQpi'}", "line break");
    assert_answer(SET HOSTS "'value': 'YQBi'}", "NUL");
    assert_answer(SET HOSTS "'value': 'YSA='}", "space or a tab");
    assert_answer(SET HOSTS "'value': '77u/YQ=='}", "byte order mark");
    assert_answer("{'op': 'set', 'name': 'LD_A', " HOSTS "'value': 'YQ=='}", "another name");
    assert_answer(SET HOSTS "'paths': ['v1'], 'value': 'YQ=='}", "start of a path");
    assert_answer(SET HOSTS "'methods': ['GET,PUT'], 'value': 'YQ=='}", "HTTP method");
    assert_answer(SET "'expose': true, 'paths': ['/v1'], 'value': 'YQ=='}", "can't be held");
    assert_answer("{'op': 'remove', 'name': 'A'}", "not_found");
    assert_int_equal(fixture_changes, changes);
}

static void an_owners_secret_goes_before_the_shared_one(void **state UNUSED)
{
    const struct host_name below = {"a.own.test"};
    struct secret_grants others = {"uid:1001", fixture_grants.names};
    assert_answer("{'op': 'set', 'name': 'TOKEN', 'owner': 'uid:1000', 'hosts': ['*.OWN.test'], "
                  "'value': 'bWluZQ=='}",
                  "*.own.test");
    assert_string_equal(buf_string(&secrets_granted(&fixture_grants, 0)->value), "mine");
    assert_string_equal(buf_string(&secrets_granted(&others, 0)->value), TOKEN_VALUE);
    assert_true(secrets_cover(&fixture_grants, &below, 443));
    assert_false(secrets_cover(&fixture_grants, &below, 80));
    assert_false(secrets_cover(&others, &below, 443));

    assert_answer("{'op': 'remove', 'name': 'TOKEN', 'owner': 'uid:1000'}", "true");
    assert_string_equal(buf_string(&secrets_granted(&fixture_grants, 0)->value), TOKEN_VALUE);
}

static void only_an_exposed_value_leaves_the_gateway(void **state UNUSED)
{
    assert_answer("{'op': 'set', 'name': 'DB', 'expose': true, 'value': 'cGFzcwp3b3Jk'}", "true");
    assert_null(strstr(ask("{\"op\": \"list\"}"), "value"));

    OWNED_JSON *described = secrets_describe();
    assert_int_equal(json_array_size(described), 4);
    assert_string_equal(json_get_string(json_array_get(described, 0), "value"), TOKEN_PLACEHOLDER);
    assert_string_equal(json_get_string(json_array_get(described, 3), "value"), "pass\nword");

    OWNED_BUF file = {0};
    assert_ok(file_read_at(AT_FDCWD, "secrets.json", MIB, &file, &err), err);
    assert_contains(buf_string(&file), "cGFzcwp3b3Jk");
    assert_int_equal(stat_of("secrets.json").st_mode & 0777, 0600);
    assert_int_equal(stat_of("authority.pem").st_mode & 0777, 0600);
}

static void no_spelling_of_a_path_escapes_its_prefix(void **state UNUSED)
{
    static const char *const inside[] = {
        "/v1", "/v1/", "/v1?a=../%2f", "/v1/a.b/.git", "/v1/a..", "/v1/..a", "/v1/a%20b",
    };
    static const char *const outside[] = {
        "/",        "/v10",          "/V1",         "//v1",        "/v1%2f..",     "/v1/..",
        "/v1/../a", "/v1/./a",       "/v1/..?a",    "/v1/..;a/b",  "/v1/%2E%2e/a", "/v1/..%2fa",
        "/v1/a%5C", "/v1/a\\..\\..", "/v1/%252e/a", "/v1/..%20/a", "/v1/%c0%ae/a", "/v1/a#",
    };
    const struct secret *secret = secrets_granted(&fixture_grants, 1);
    for (size_t i = 0; i < ARRAY_LENGTH(inside); i++)
        assert_ok(secret_check_request(secret, "GET", span_of_string(inside[i]), &err), err);
    for (size_t i = 0; i < ARRAY_LENGTH(outside); i++)
        if (secret_check_request(secret, "GET", span_of_string(outside[i]), &err) == 0)
            fail_msg("%s is allowed", outside[i]);
}

static void trust_files_hold_only_certificates_and_keep_still(void **state UNUSED)
{
    /* The authority's own file serves as one that has a private key too. */
    OWNED_BUF host = {0};
    assert_ok(file_read_at(AT_FDCWD, "authority.pem", MIB, &host, &err), err);
    const char *start = strstr(buf_string(&host), "-----BEGIN CERTIFICATE");
    OWNED_BUF own = {0};
    buf_append_string(&own, start ? start : "");
    buf_append_string(&host, "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n");
    assert_ok(trust_write_files(buf_span(&host), buf_span(&own), &err), err);

    OWNED_BUF bundle = {0};
    OWNED_BUF expected = {0};
    assert_ok(file_read_at(AT_FDCWD, GATEWAY_TRUST_BUNDLE, MIB, &bundle, &err), err);
    buf_printf(&expected, "%s%s", buf_string(&own), buf_string(&own));
    assert_string_equal(buf_string(&bundle), buf_string(&expected));

    ino_t java = stat_of(GATEWAY_TRUST_JAVA).st_ino;
    assert_ok(trust_write_files(buf_span(&host), buf_span(&own), &err), err);
    assert_int_equal(stat_of(GATEWAY_TRUST_JAVA).st_ino, java);
    assert_ok(trust_write_files(span_of_string(""), buf_span(&own), &err), err);
    assert_int_not_equal(stat_of(GATEWAY_TRUST_JAVA).st_ino, java);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_secrets_are_refused_with_the_reason),
        cmocka_unit_test(an_owners_secret_goes_before_the_shared_one),
        cmocka_unit_test(only_an_exposed_value_leaves_the_gateway),
        cmocka_unit_test(no_spelling_of_a_path_escapes_its_prefix),
        cmocka_unit_test(trust_files_hold_only_certificates_and_keep_still),
    };
    fixture_open();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
