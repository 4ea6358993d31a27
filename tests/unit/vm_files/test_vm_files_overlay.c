/* What needs real mounts. */
#include <sys/mount.h>

#include "tests/unit/vm_files/guest.h"

static void test_a_copy_up_keeps_the_node(UNUSED void **state)
{
    host("echo lower > lower/file");
    guest_boot(OVERLAY);
    uint64_t file = open_path("file", O_RDONLY);
    assert_int_equal(REPLY(fuse_open_out)->open_flags, FOPEN_KEEP_CACHE);
    host("test ! -e upper/file");
    assert_done(ask_open(file, O_WRONLY));
    host("test -e upper/file");
    assert_done(ask_write(file, 0, BYTES("upper!")));
    assert_int_equal(look_up("file"), file);

    /* Loading copies nothing up, though the file is open for writing. */
    guest_fork();
    assert_string_equal(content(file), "upper!");
    host("test ! -e upper/file");
    assert_done(ask_write(file, 0, BYTES("U")));
    host("test $(cat upper/file) = Upper!");
}

static void test_known_links_move_to_the_copy_together(UNUSED void **state)
{
    host("cd lower; mkdir d; echo old > a; ln a d/b; ln a unknown; touch -d @1234 d");
    guest_boot(OVERLAY);
    uint64_t file = open_path("a", O_RDONLY);
    assert_int_equal(look_up("d/b"), file);
    assert_done(ask_open(file, O_RDWR));
    assert_done(ask_write(file, 0, BYTES("new")));

    host("cd root; test a -ef d/b; test $(cat d/b) = new; test $(ls -A d) = b");
    assert_int_equal(attributes(look_up("d")).mtime, 1234);
    assert_string_equal(content(open_path("unknown", O_RDONLY)), "old\n");
}

static void test_a_link_can_change_after_the_opened_one_is_gone(UNUSED void **state)
{
    host("cd lower; echo old > a; ln a b");
    guest_boot(OVERLAY);
    uint64_t file = open_path("a", O_RDONLY);
    assert_done(ask_unlink(ROOT, "a"));
    assert_int_equal(look_up("b"), file);
    assert_done(ask_chmod(file, 0600));
    host("test $(stat -c %a root/b) = 600");
}

static void test_volumes_are_shared_and_kept_apart(UNUSED void **state)
{
    host("mkdir lower/rw lower/ro volume; echo x > volume/a; ln volume/a volume/b");
    guest_boot(OVERLAY);
    assert_done(mount("volume", "root/rw", NULL, MS_BIND, NULL));
    assert_done(mount("volume", "root/ro", NULL, MS_BIND, NULL));
    assert_done(mount(NULL, "root/ro", NULL,
                      MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL));

    uint64_t file = open_path("rw/a", O_RDWR);
    assert_int_equal(look_up("rw/b"), file);
    assert_int_equal(REPLY(fuse_entry_out)->entry_valid, 0);
    assert_errno(ask_open(look_up("ro/a"), O_RDWR), EROFS);
    assert_errno(ask_link(file, ROOT, "link"), EXDEV);
    assert_errno(ask_rename(look_up("rw"), "a", ROOT, "a", 0), EXDEV);
    assert_errno(ask_rmdir(ROOT, "rw"), EBUSY);

    uint64_t copy = entry_id(ask_create(ROOT, "copy", 0644));
    assert_done(ask_write(copy, 0, BYTES("a")));
    assert_done(ask(FUSE_COPY_FILE_RANGE, file,
                    FIXED(fuse_copy_file_range_in, .nodeid_out = copy, .off_out = 1, .len = 99),
                    NULL, NOTHING));
    assert_string_equal(content(copy), "ax\n");
}

static void test_a_copy_up_that_fails_halfway_parts_no_links(UNUSED void **state)
{
    host("cd lower; mkdir d; echo old > a; ln a d/b");
    guest_boot(OVERLAY);
    uint64_t file = look_up("a");
    assert_int_equal(look_up("d/b"), file);

    spare_descriptors(1);
    int result = ask_chmod(file, 0600);
    spare_descriptors(-1);
    assert_errno(result, EMFILE);
    host("test -e upper/a; test ! -e upper/d/b");

    assert_done(ask_open(file, O_RDWR));
    assert_done(ask_write(file, 0, BYTES("new")));
    host("cd root; test $(cat a)$(cat d/b) = newnew");
}

static void test_a_filesystem_without_acls_has_none(UNUSED void **state)
{
    host("mkdir lower/volume");
    guest_boot(OVERLAY);
    assert_done(mount("ramfs", "root/volume", "ramfs", 0, NULL));
    assert_errno(ask(FUSE_GETXATTR, look_up("volume"), FIXED(fuse_getxattr_in, .size = 4096),
                     "system.posix_acl_access", NOTHING),
                 ENODATA);
}

static void test_an_open_file_that_is_a_mount_is_each_copys_own(UNUSED void **state)
{
    guest_boot(OVERLAY); /* for its mount namespace */
    guest_boot(SHARED);
    host("touch root/hosts; echo parent > parent; echo copy > copy");
    assert_done(mount("parent", "root/hosts", NULL, MS_BIND, NULL));
    uint64_t file = open_path("hosts", O_RDONLY);
    int saved = guest_save();
    assert_done(umount2("root/hosts", MNT_DETACH));
    assert_done(mount("copy", "root/hosts", NULL, MS_BIND, NULL));
    guest_load(saved);
    assert_string_equal(content(file), "copy\n");
    assert_done(umount2("root/hosts", MNT_DETACH));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        guest_test(test_a_copy_up_keeps_the_node),
        guest_test(test_known_links_move_to_the_copy_together),
        guest_test(test_a_link_can_change_after_the_opened_one_is_gone),
        guest_test(test_volumes_are_shared_and_kept_apart),
        guest_test(test_a_copy_up_that_fails_halfway_parts_no_links),
        guest_test(test_a_filesystem_without_acls_has_none),
        guest_test(test_an_open_file_that_is_a_mount_is_each_copys_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
