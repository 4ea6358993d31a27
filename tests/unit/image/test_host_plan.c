/* What goes into the host image, and what stays out. */
#include "tests/unit/image/fake_host.h"

#define CANARY "canary"

static void make_plan(int host_fd, bool rootless, struct plan *plan)
{
    struct err err;
    plan_free(plan);
    assert_ok(host_plan_make(host_fd, -1, rootless, plan, &err), err);
}

/* A NULL `data` is not compared. */
static void assert_entry(const struct plan *plan, const char *path, enum plan_kind kind,
                         const char *data)
{
    const struct plan_entry *entry = plan_find(plan, path);
    if (!entry || entry->kind != kind)
        fail_msg("%s is missing, or of another kind", path);
    else if (data)
        assert_string_equal(entry->data.data, data);
}

static void test_takes_what_programs_need(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    put_file(host_fd, "etc/java-17-openjdk/security/java.security", 0644, "a=b\n");
    put_file(host_fd, "var/lib/dpkg/statoverride", 0644, "root crontab 2755 /usr/bin/crontab\n");
    OWNED_PLAN plan = {0};
    make_plan(host_fd, false, &plan);

    assert_entry(&plan, "bin", PLAN_LINK, "usr/bin");
    assert_null(plan_find(&plan, "lib64"));
    assert_entry(&plan, "etc/alternatives/cc", PLAN_LINK, "/usr/bin/gcc");
    assert_entry(&plan, "etc/java-17-openjdk/security/java.security", PLAN_FILE, "a=b\n");
    assert_entry(&plan, "var/lib/dpkg/status", PLAN_COPY, NULL);
    assert_entry(&plan, "var/lib/dpkg/statoverride", PLAN_FILE, "");
    assert_entry(&plan, "usr/sbin/policy-rc.d", PLAN_FILE, "#!/bin/sh\nexit 101\n");
}

static void test_our_own_files_uncover_no_private_folder(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    put_folder(host_fd, "usr/sbin", 0750);
    OWNED_PLAN plan = {0};
    make_plan(host_fd, false, &plan);

    assert_entry(&plan, "usr/sbin", PLAN_WHITEOUT, NULL);
    assert_null(plan_find(&plan, "usr/sbin/policy-rc.d"));
}

static void test_takes_no_credentials(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    static const char *const left_out[] = {
        "etc/apt/auth.conf",
        "etc/apt/auth.conf.d/a.conf",
        "etc/apt/.git/config",
        "etc/apt/client.key",
        "etc/environment",
        "etc/gitconfig",
        "etc/hostname",
        "etc/hosts",
        "etc/machine-id",
        "etc/maven/settings.xml",
        "etc/profile.d/a.sh",
        "etc/resolv.conf",
        "etc/shadow",
        "etc/ssh/ssh_host_rsa_key",
        "etc/ssl/private/a.pem",
        "home/ann/.netrc",
        "root/.npmrc",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(left_out); i++)
        put_file(host_fd, left_out[i], 0644, CANARY);
    put_file(host_fd, "etc/apt/apt.conf.d/root-only", 0640, CANARY);
    put_file(host_fd, "etc/apt/closed/open", 0644, CANARY);
    put_folder(host_fd, "etc/apt/closed", 0750);
    put_file(host_fd, "etc/ssl/certs/a.pem", 0644, "-----BEGIN PRIVATE KEY-----\n" CANARY);
    put_link(host_fd, "etc/pip.conf", "shadow");
    put_link(host_fd, "etc/perl", "../root");
    put_file(host_fd, "etc/apt/sources.list", 0644, "deb http://a:" CANARY "@example.org/ a\n");
    put_file(host_fd, "usr/etc/npmrc", 0644, "registry=http://example.org\n_auth=" CANARY "\n");

    OWNED_PLAN plan = {0};
    for (int rootless = 0; rootless <= 1; rootless++) {
        make_plan(host_fd, rootless, &plan);
        for (size_t i = 0; i < plan.count; i++)
            if (strstr((const char *)plan.entries[i].data.data, CANARY))
                fail_msg("%s holds the canary", plan.entries[i].path);
        assert_entry(&plan, "etc/apt/sources.list", PLAN_FILE, "deb http://example.org/ a\n");
        assert_entry(&plan, "usr/etc/npmrc", PLAN_FILE, "registry=http://example.org\n");
    }
}

static void test_keeps_only_system_accounts(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    put_file(host_fd, "etc/login.defs", 0644, "UID_MIN\t\t500\n");
    put_file(host_fd, "etc/passwd", 0644,
             "root:$6$hash:0:0:Ann:/home/ann:/bin/zsh\n"
             "toor:x:0:0::/root:/bin/sh\n"
             "_apt:$6$hash:42:65534:Ann:/nonexistent:/usr/sbin/nologin\n"
             "user:x:43:43::/:/bin/sh\n"
             "bob:x:500:500::/home/bob:/bin/sh\n"
             "ann:x:1000:1000:Ann:/home/ann:/bin/bash\n"
             "+@staff::7:7:::\n"
             "\n"
             "short:x:8\n"
             "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin");
    put_file(host_fd, "etc/group", 0644, "root:x:0:ann\nsudo:hash:27:ann,bob\nann:x:1000:\n");
    OWNED_PLAN plan = {0};
    make_plan(host_fd, false, &plan);

    assert_entry(&plan, "etc/passwd", PLAN_FILE,
                 "root:x:0:0:root:/root:/bin/bash\n"
                 "_apt:x:42:65534::/nonexistent:/usr/sbin/nologin\n"
                 "nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n"
                 "user:x:1000:1000::/home/user:/bin/bash\n");
    assert_entry(&plan, "etc/shadow", PLAN_FILE,
                 "root:*:::::::\n_apt:*:::::::\nnobody:*:::::::\nuser:*:::::::\n");
    assert_entry(&plan, "etc/group", PLAN_FILE, "root:x:0:\nsudo:x:27:\nuser:x:1000:\n");
}

static void test_hides_what_is_not_world_readable(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    put_file(host_fd, "usr/lib/closed/inside", 0600, "");
    put_folder(host_fd, "usr/lib/closed", 0750);
    put_folder(host_fd, "usr/lib/unlisted", 0711);
    put_folder(host_fd, "usr/lib/unsearchable", 0744);
    put_file(host_fd, "usr/local/etc/npmrc", 0600, "registry=http://example.org\n");
    assert_int_equal(mkfifoat(host_fd, "usr/lib/fifo", 0666), 0);
    put_link(host_fd, "usr/lib/link", "closed");
    put_folder(host_fd, "usr/lib", 0775);

    OWNED_PLAN plan = {0};
    make_plan(host_fd, false, &plan);
    const char *hidden[] = {"usr/lib/closed", "usr/lib/unlisted", "usr/lib/unsearchable",
                            "usr/lib/fifo", "usr/local/etc/npmrc"};
    for (size_t i = 0; i < ARRAY_LENGTH(hidden); i++)
        assert_entry(&plan, hidden[i], PLAN_WHITEOUT, NULL);
    assert_int_equal(plan_find(&plan, "usr/lib")->mode, 0775);
    assert_null(plan_find(&plan, "usr/lib/closed/inside"));
    assert_null(plan_find(&plan, "usr/lib/link"));
    assert_null(plan_find(&plan, "usr/bin/bash"));
}

/* The walk is shared out by path and depth, and no entry may fall between the shares. */
static void test_hides_at_every_depth(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    OWNED_PLAN plan = {0};
    for (int checking = 0; checking <= 1; checking++) {
        for (int branch = 0; branch < 16; branch++) {
            for (int depth = 0; depth < 7; depth++) {
                char path[64];
                snprintf(path, sizeof(path), "usr/%.*skey-%d", depth * 2, "a/b/c/d/e/f/", branch);
                if (depth > 3)
                    path[strlen("usr/a/b/c/")] = (char)('a' + branch);
                if (checking)
                    assert_entry(&plan, path, PLAN_WHITEOUT, NULL);
                else
                    put_file(host_fd, path, 0600, "");
            }
        }
        make_plan(host_fd, false, &plan);
    }
}

static void test_rootless_mirrors_the_folders_for_installs(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    put_file(host_fd, "usr/lib/node_modules/npm/index.js", 0600, "");
    OWNED_PLAN plan = {0};
    make_plan(host_fd, true, &plan);

    assert_entry(&plan, "usr/bin", PLAN_FOLDER, NULL);
    assert_entry(&plan, "usr/lib/node_modules", PLAN_FOLDER, NULL);
    assert_entry(&plan, "usr/local/lib/python3.11/dist-packages", PLAN_FOLDER, NULL);
    assert_null(plan_find(&plan, "usr/bin/bash"));
    assert_null(plan_find(&plan, "usr/lib/node_modules/npm"));
}

static void test_needs_a_merged_usr(void **state)
{
    OWNED_FD host_fd = fake_host_make(*state);
    put_folder(host_fd, "sbin", 0755);

    struct err err;
    OWNED_PLAN plan = {0};
    assert_int_equal(host_plan_make(host_fd, -1, false, &plan, &err), -1);
    assert_int_equal(err.code, ERR_UNSUPPORTED);
    assert_contains(err.message, "/sbin");
    assert_contains(err.message, "usrmerge");
}

static void test_writing_follows_no_link(void **state)
{
    const struct scratch *scratch = *state;
    put_folder(scratch->fd, "image", 0755);
    OWNED_FD image_fd = openat(scratch->fd, "image", O_PATH | O_CLOEXEC);

    struct err err;
    OWNED_PLAN plan = {0};
    plan_add(&plan, PLAN_LINK, "etc", 0, span_of_string(scratch->path));
    plan_add(&plan, PLAN_FILE, "etc/escaped", 0644, span_of_string(""));
    assert_ok(plan_finish(&plan, &err), err);
    assert_int_equal(plan_write(&plan, scratch->fd, false, image_fd, &err), -1);
    assert_true(exists(image_fd, "root/etc"));
    assert_false(exists(scratch->fd, "escaped"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_takes_what_programs_need),
        SCRATCH_TEST(test_our_own_files_uncover_no_private_folder),
        SCRATCH_TEST(test_takes_no_credentials),
        SCRATCH_TEST(test_keeps_only_system_accounts),
        SCRATCH_TEST(test_hides_what_is_not_world_readable),
        SCRATCH_TEST(test_hides_at_every_depth),
        SCRATCH_TEST(test_rootless_mirrors_the_folders_for_installs),
        SCRATCH_TEST(test_needs_a_merged_usr),
        SCRATCH_TEST(test_writing_follows_no_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
