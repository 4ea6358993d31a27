/* When a generation of the host image is built, kept and removed. */
#include <sys/wait.h>

#include "tests/unit/image/fake_host.h"

enum {
    QUICK,
    THOROUGH
};

static struct image_id refresh(const struct scratch *scratch, int host_fd, bool thorough)
{
    struct err err;
    struct image_id id = {""};
    assert_ok(host_image_refresh_from(host_fd, -1, scratch->fd, false, thorough, &id, &err), err);
    return id;
}

static void prune(const struct scratch *scratch, int host_fd, const struct image_id *keep)
{
    struct err err;
    assert_ok(host_image_prune_from(host_fd, scratch->fd, keep, 1, &err), err);
}

static int open_image(const struct scratch *scratch, struct image_id id)
{
    return openat(scratch->fd, id.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static bool same(struct image_id a, struct image_id b)
{
    return strcmp(a.text, b.text) == 0;
}

static void test_ids_have_one_form(UNUSED void **state)
{
    struct image_id id;
    assert_int_equal(image_id_parse("host-0123456789abcdef", &id), 0);
    assert_string_equal(id.text, "host-0123456789abcdef");

    const char *bad[] = {"",
                         "host-",
                         "host-0123456789abcde",
                         "host-0123456789abcdef0",
                         "host-0123456789ABCDEF",
                         "host-../../../../etc/",
                         "hast-0123456789abcdef"};
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_int_equal(image_id_parse(bad[i], &id), -1);
}

static void test_builds_both_layers(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    put_file(host_fd, "var/lib/dpkg/info/a.postinst", 04755, "get http://a:b@example.org\n");
    OWNED_FD fd = open_image(*state, refresh(*state, host_fd, THOROUGH));

    assert_int_equal(status_of(fd, "root/tmp").st_mode, S_IFDIR | 01777);
    assert_int_equal(status_of(fd, "root/etc/shadow").st_mode, S_IFREG | 0600);
    assert_int_equal(status_of(fd, "root/var/lib/dpkg/info/a.postinst").st_mode, S_IFREG | 0755);
    assert_int_equal(status_of(fd, "usr/sbin/policy-rc.d").st_mode, S_IFREG | 0755);
    assert_true(S_ISLNK(status_of(fd, "root/bin").st_mode));
    assert_true(S_ISDIR(status_of(fd, "root/usr").st_mode));
    assert_false(exists(fd, "root/usr/sbin"));

    struct stat home = status_of(fd, "root/home/user");
    assert_true(home.st_uid == PLAN_USER_ID || (home.st_mode & S_IWOTH));

    struct err err;
    OWNED_BUF text = {0};
    assert_ok(file_read_at(fd, "root/var/lib/dpkg/info/a.postinst", KIB, &text, &err), err);
    assert_string_equal(buf_string(&text), "get http://example.org\n");
}

static void test_makes_whiteouts_or_no_image(void **state)
{
    const struct scratch *scratch = *state;
    OWNED_FD host_fd = fake_host_make(scratch);
    put_file(host_fd, "usr/lib/key", 0600, "");

    if (mknodat(scratch->fd, "probe", S_IFCHR, 0) == 0) {
        OWNED_FD fd = open_image(scratch, refresh(scratch, host_fd, THOROUGH));
        assert_true(S_ISCHR(status_of(fd, "usr/lib/key").st_mode));
        assert_int_equal(status_of(fd, "usr/lib/key").st_rdev, 0);
        return;
    }

    struct err err;
    struct image_id id;
    assert_int_equal(host_image_refresh_from(host_fd, -1, scratch->fd, false, true, &id, &err), -1);
    assert_contains(err.message, "/usr/lib/key");
    assert_false(exists(scratch->fd, "host.draft"));
}

static void test_an_unchanged_host_keeps_its_generation(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    struct image_id id = refresh(*state, host_fd, QUICK);
    OWNED_FD fd = open_image(*state, id);

    put_file(host_fd, "etc/resolv.conf", 0644, "nameserver 192.0.2.1\n");
    assert_true(same(id, refresh(*state, host_fd, QUICK)));
    assert_true(same(id, refresh(*state, host_fd, THOROUGH)));
    assert_true(exists(fd, "root"));
}

static void test_a_quick_look_sees_only_packages(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    struct image_id first = refresh(*state, host_fd, THOROUGH);

    put_file(host_fd, "etc/debian_version", 0644, "12.1\n");
    assert_true(same(first, refresh(*state, host_fd, QUICK)));
    struct image_id second = refresh(*state, host_fd, THOROUGH);
    assert_false(same(first, second));
    assert_true(same(second, refresh(*state, host_fd, QUICK)));

    put_file(host_fd, "var/lib/dpkg/status", 0644, "Package: bash\n\nPackage: gcc\n");
    assert_false(same(second, refresh(*state, host_fd, QUICK)));
}

static void test_the_fingerprint_covers_the_mode_and_what_is_hidden(void **state)
{
    const struct scratch *scratch = *state;
    OWNED_FD host_fd = fake_host_make(scratch);
    struct err err;
    struct image_id system = refresh(scratch, host_fd, QUICK);
    struct image_id rootless;
    assert_ok(host_image_refresh_from(host_fd, -1, scratch->fd, true, false, &rootless, &err), err);
    assert_false(same(system, rootless));

    OWNED_PLAN before = {0};
    OWNED_PLAN after = {0};
    assert_ok(host_plan_make(host_fd, -1, false, &before, &err), err);
    put_file(host_fd, "usr/bin/bash", 0750, "");
    assert_ok(host_plan_make(host_fd, -1, false, &after, &err), err);
    assert_int_not_equal(plan_hash(&before, 0), plan_hash(&after, 0));
}

static void test_a_reboot_rebuilds_only_what_was_never_flushed(void **state)
{
    const struct scratch *scratch = *state;
    OWNED_FD host_fd = fake_host_make(scratch);
    struct image_id id = refresh(scratch, host_fd, QUICK);
    OWNED_FD lost_fd = open_image(scratch, id);
    prune(scratch, host_fd, &id); /* too young to be flushed */

    put_file(host_fd, BOOT_ID_PATH, 0644, "second-boot\n");
    assert_true(same(id, refresh(scratch, host_fd, QUICK)));
    assert_false(exists(lost_fd, "root"));

    OWNED_FD kept_fd = open_image(scratch, id);
    assert_int_equal(futimens(kept_fd, (struct timespec[2]){{0}}), 0);
    prune(scratch, host_fd, &id);
    put_file(host_fd, BOOT_ID_PATH, 0644, "third-boot\n");
    assert_true(same(id, refresh(scratch, host_fd, QUICK)));
    assert_true(exists(kept_fd, "root"));
}

static void test_prune_leaves_what_is_kept_and_what_is_not_ours(void **state)
{
    const struct scratch *scratch = *state;
    OWNED_FD host_fd = fake_host_make(scratch);
    struct image_id kept = refresh(scratch, host_fd, THOROUGH);
    put_file(host_fd, "etc/debian_version", 0644, "12.1\n");
    struct image_id latest = refresh(scratch, host_fd, THOROUGH);
    put_file(scratch->fd, "host.draft/root/half", 0644, "");

    prune(scratch, host_fd, &kept);
    assert_true(exists(scratch->fd, kept.text));
    assert_true(exists(scratch->fd, "host"));
    assert_false(exists(scratch->fd, latest.text));
    assert_false(exists(scratch->fd, "host.draft"));

    /* Neither a pruned answer nor an interrupted build is ever used. */
    put_file(scratch->fd, "host.draft/root/half", 0644, "");
    OWNED_FD fd = open_image(scratch, refresh(scratch, host_fd, QUICK));
    assert_true(exists(fd, "root/etc"));
    assert_false(exists(fd, "root/half"));
}

static void test_workers_may_refresh_at_once(void **state)
{
    const struct scratch *scratch = *state;
    OWNED_FD host_fd = fake_host_make(scratch);
    pid_t workers[4];
    for (size_t i = 0; i < ARRAY_LENGTH(workers); i++) {
        struct err err;
        struct image_id id;
        workers[i] = fork();
        if (workers[i] == 0)
            _exit(host_image_refresh_from(host_fd, -1, scratch->fd, false, true, &id, &err) < 0);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(workers); i++) {
        int status;
        assert_int_equal(waitpid(workers[i], &status, 0), workers[i]);
        assert_int_equal(status, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ids_have_one_form),
        SCRATCH_TEST(test_builds_both_layers),
        SCRATCH_TEST(test_makes_whiteouts_or_no_image),
        SCRATCH_TEST(test_an_unchanged_host_keeps_its_generation),
        SCRATCH_TEST(test_a_quick_look_sees_only_packages),
        SCRATCH_TEST(test_the_fingerprint_covers_the_mode_and_what_is_hidden),
        SCRATCH_TEST(test_a_reboot_rebuilds_only_what_was_never_flushed),
        SCRATCH_TEST(test_prune_leaves_what_is_kept_and_what_is_not_ours),
        SCRATCH_TEST(test_workers_may_refresh_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
