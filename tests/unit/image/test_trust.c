/* How the gateway's certificates get into the host image. */
#include "runtime/gateway/protocol.h"
#include "tests/unit/image/fake_host.h"

#define BUNDLE "root/etc/ssl/certs/ca-certificates.crt"

static int make_trust(const struct scratch *scratch)
{
    put_folder(scratch->fd, "gateway", 0700);
    int fd = openat(scratch->fd, "gateway", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    put_file(fd, GATEWAY_TRUST_CA, 0600, "ca");
    put_file(fd, GATEWAY_TRUST_BUNDLE, 0600, "bundle");
    put_file(fd, GATEWAY_TRUST_JAVA, 0600, "java");
    return fd;
}

static struct image_id refresh(const struct scratch *scratch, int host_fd, int trust_fd)
{
    struct err err;
    struct image_id id = {""};
    assert_ok(host_image_refresh_from(host_fd, trust_fd, scratch->fd, false, false, &id, &err),
              err);
    return id;
}

static int build(const struct scratch *scratch, int host_fd, int trust_fd)
{
    struct image_id id = refresh(scratch, host_fd, trust_fd);
    return openat(scratch->fd, id.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void assert_holds(int dir_fd, const char *path, const char *content)
{
    struct err err;
    OWNED_BUF text = {0};
    assert_int_equal(status_of(dir_fd, path).st_mode, S_IFREG | 0644);
    assert_ok(file_read_at(dir_fd, path, KIB, &text, &err), err);
    assert_string_equal(buf_string(&text), content);
}

static void assert_points_to(int dir_fd, const char *path, const char *target)
{
    char found[128] = "";
    assert_true(readlinkat(dir_fd, path, found, sizeof(found) - 1) > 0);
    assert_string_equal(found, target);
}

static void test_the_gateways_files_replace_the_hosts(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    OWNED_FD trust_fd = make_trust(*state);
    put_file(host_fd, "etc/ssl/certs/ca-certificates.crt", 0644, "the host's");

    OWNED_FD fd = build(*state, host_fd, trust_fd);
    assert_holds(fd, BUNDLE, "bundle");
    assert_holds(fd, "root/etc/ssl/certs/java/cacerts", "java");
    assert_holds(fd, "usr/local/share/ca-certificates/paddock.crt", "ca");
}

static void test_the_bundle_has_one_path_on_red_hat_too(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    OWNED_FD trust_fd = make_trust(*state);
    put_link(host_fd, "etc/ssl/certs", "../pki/tls/certs");
    put_file(host_fd, "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", 0644, "the host's");
    put_folder(host_fd, "etc/pki/ca-trust/source/anchors", 0755);

    OWNED_FD without_fd = build(*state, host_fd, -1);
    assert_points_to(without_fd, BUNDLE, "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem");

    OWNED_FD fd = build(*state, host_fd, trust_fd);
    assert_holds(fd, BUNDLE, "bundle");
    assert_holds(fd, "root/etc/pki/ca-trust/source/anchors/paddock.crt", "ca");
    assert_points_to(fd, "root/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                     "/etc/ssl/certs/ca-certificates.crt");
}

static void test_only_new_content_makes_a_new_generation(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    OWNED_FD trust_fd = make_trust(*state);
    struct image_id first = refresh(*state, host_fd, trust_fd);

    assert_int_equal(utimensat(trust_fd, GATEWAY_TRUST_CA, (struct timespec[2]){{0}}, 0), 0);
    struct image_id touched = refresh(*state, host_fd, trust_fd);
    assert_string_equal(touched.text, first.text);

    put_file(trust_fd, GATEWAY_TRUST_CA, 0600, "another ca");
    struct image_id changed = refresh(*state, host_fd, trust_fd);
    assert_string_not_equal(changed.text, first.text);
}

static void assert_refused(int host_fd, int trust_fd)
{
    struct err err;
    OWNED_PLAN plan = {0};
    assert_int_equal(host_plan_trust(host_fd, trust_fd, &plan, &err), -1);
    assert_contains(err.message, GATEWAY_TRUST_CA);
    assert_int_equal(unlinkat(trust_fd, GATEWAY_TRUST_CA, 0), 0);
}

static void test_only_plain_files_of_bounded_size_are_read(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    OWNED_FD trust_fd = make_trust(*state);
    OWNED_FD huge_fd = openat(trust_fd, GATEWAY_TRUST_CA, O_WRONLY | O_CLOEXEC);
    assert_int_equal(ftruncate(huge_fd, 9 * MIB), 0);
    assert_refused(host_fd, trust_fd);

    put_link(trust_fd, GATEWAY_TRUST_CA, GATEWAY_TRUST_BUNDLE);
    assert_refused(host_fd, trust_fd);

    assert_int_equal(mkfifoat(trust_fd, GATEWAY_TRUST_CA, 0600), 0);
    assert_refused(host_fd, trust_fd);
}

static void test_a_hidden_folder_stays_hidden(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    OWNED_FD trust_fd = make_trust(*state);
    put_folder(host_fd, "usr/local/share", 0750);

    struct err err;
    OWNED_PLAN plan = {0};
    assert_ok(host_plan_make(host_fd, trust_fd, false, &plan, &err), err);
    size_t found = 0;
    for (size_t i = 0; i < plan.count; i++) {
        if (span_starts_with(span_of_string(plan.entries[i].path), "usr/local/share")) {
            assert_int_equal(plan.entries[i].kind, PLAN_WHITEOUT);
            found++;
        }
    }
    assert_int_equal(found, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_the_gateways_files_replace_the_hosts),
        SCRATCH_TEST(test_the_bundle_has_one_path_on_red_hat_too),
        SCRATCH_TEST(test_only_new_content_makes_a_new_generation),
        SCRATCH_TEST(test_only_plain_files_of_bounded_size_are_read),
        SCRATCH_TEST(test_a_hidden_folder_stays_hidden),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
