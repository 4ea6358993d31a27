#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sched.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "tests/unit/vm_files/guest.h"

#define DAY 86400

static int ask_init(uint32_t major, uint32_t minor, uint32_t flags)
{
    return ask(FUSE_INIT, 0, FIXED(fuse_init_in, .major = major, .minor = minor, .flags = flags),
               NULL, NOTHING);
}

static int ask_mknod(const char *name, uint32_t mode, uint32_t device)
{
    return ask(FUSE_MKNOD, ROOT, FIXED(fuse_mknod_in, .mode = mode, .rdev = device), name, NOTHING);
}

static int ask_setxattr(uint64_t id, const char *name, struct span value, uint32_t flags)
{
    return ask(FUSE_SETXATTR, id,
               FIXED(fuse_setxattr_in, .size = (uint32_t)value.length, .setxattr_flags = flags),
               name, value);
}

static int ask_getxattr(uint64_t id, const char *name, uint32_t size)
{
    return ask(name ? FUSE_GETXATTR : FUSE_LISTXATTR, id, FIXED(fuse_getxattr_in, .size = size),
               name, NOTHING);
}

static void test_the_version_and_features_are_negotiated(UNUSED void **state)
{
    guest_boot(SHARED);
    assert_int_equal(REPLY(fuse_init_out)->minor, 37);
    assert_int_equal(REPLY(fuse_init_out)->max_background, UINT16_MAX);
    assert_false(REPLY(fuse_init_out)->flags & (FUSE_WRITEBACK_CACHE | FUSE_POSIX_LOCKS));

    assert_done(ask_init(7, 99, FUSE_POSIX_ACL));
    assert_int_equal(REPLY(fuse_init_out)->minor, 38);
    assert_int_equal(REPLY(fuse_init_out)->flags, FUSE_POSIX_ACL);
    assert_done(ask_init(8, 0, 0));
    assert_int_equal(REPLY(fuse_init_out)->major, 7);
    assert_errno(ask_init(7, 22, 0), EPROTO);

    assert_errno(ask(FUSE_FLUSH, ROOT, NOTHING, NULL, NOTHING), ENOSYS);
    assert_errno(ask(UINT32_MAX, ROOT, NOTHING, NULL, NOTHING), ENOSYS);
    assert_done(ask(FUSE_INTERRUPT, 0, NOTHING, NULL, NOTHING));
    assert_done(ask(FUSE_STATFS, ROOT, NOTHING, NULL, NOTHING));
    assert_int_equal(REPLY(fuse_statfs_out)->st.namelen, 255);
}

static void test_malformed_requests_are_refused(UNUSED void **state)
{
    guest_boot(PRIVATE);
    uint64_t file = entry_id(ask_create(ROOT, "file", 0644));
    assert_int_equal(file_server_answer(guest.server, BYTES("short"), &guest.reply), -1);
    assert_int_equal(
        file_server_answer(guest.server, FIXED(fuse_in_header, .len = 99), &guest.reply), -1);

    assert_errno(ask_getattr(12345), ESTALE);
    assert_errno(ask_link(12345, ROOT, "link"), ESTALE);
    assert_errno(ask_rename(ROOT, "file", 12345, "new", 0), ESTALE);
    assert_errno(ask_rename(ROOT, "file", ROOT, "new", RENAME_WHITEOUT), EINVAL);
    assert_errno(ask_lookup(file, "below"), ENOTDIR);
    assert_errno(ask(FUSE_LOOKUP, ROOT, NOTHING, NULL, BYTES("no end")), EINVAL);
    assert_errno(ask(FUSE_READ, file, BYTES("short"), NULL, NOTHING), EINVAL);
    assert_errno(ask_read(file, 0, FILE_SERVER_DATA_MAX + 1), EINVAL);
    assert_errno(ask_write(file, UINT64_MAX, BYTES("x")), EINVAL);
    assert_errno(ask(FUSE_WRITE, file, FIXED(fuse_write_in, .size = 2), NULL, BYTES("x")), EINVAL);
    ask(FUSE_BATCH_FORGET, 0, FIXED(fuse_batch_forget_in, .count = UINT32_MAX), NULL, BYTES("x"));

    char long_name[NAME_MAX + 2] = {0};
    memset(long_name, 'n', NAME_MAX + 1);
    assert_errno(ask_mkdir(ROOT, long_name, 0755), ENAMETOOLONG);
    assert_done(ask_mkdir(ROOT, long_name + 1, 0755));
    forget(ROOT);
    assert_true(S_ISDIR(attributes(ROOT).mode));
}

static void test_nothing_leads_out_of_the_root(UNUSED void **state)
{
    host("mkdir outside root/folder; echo secret > outside/file; echo x > root/folder/file");
    guest_boot(SHARED);
    static const char *const names[] = {"", ".", "..", "../outside", "/"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        assert_errno(ask_lookup(ROOT, names[i]), EINVAL);
        assert_errno(ask_rename(ROOT, "folder", ROOT, names[i], 0), EINVAL);
    }

    uint64_t link = entry_id(ask_symlink(ROOT, "link", "../outside/file"));
    assert_errno(ask_open(link, O_RDWR | O_TRUNC), EINVAL);
    assert_errno(ask_truncate(link, 0), EINVAL);
    assert_errno(ask_chmod(link, 0777), EOPNOTSUPP);
    assert_errno(ask_setxattr(link, "user.a", NOTHING, 0), EOPNOTSUPP);

    uint64_t folder = look_up("folder"), file = look_up("folder/file");
    host("rm -r root/folder; ln -s ../outside root/folder");
    assert_errno(ask_create(folder, "new", 0644), ESTALE);
    assert_errno(ask_open(file, O_RDONLY), ESTALE);
    host("test \"$(cat outside/*) $(stat -c %a outside/*)\" = 'secret 644'");
}

static void test_fifos_and_devices_are_never_opened(UNUSED void **state)
{
    host("touch root/file");
    guest_boot(SHARED);
    assert_errno(ask_mknod("null", S_IFCHR | 0666, makedev(1, 3)), EPERM);
    assert_errno(ask_mknod("whiteout", S_IFCHR, 0), EPERM);
    assert_true(S_ISSOCK(attributes(entry_id(ask_mknod("socket", S_IFSOCK | 0600, 0))).mode));

    uint64_t fifo = entry_id(ask_mknod("fifo", S_IFIFO | 0600, 0));
    assert_errno(ask_open(fifo, O_RDONLY), EINVAL);
    assert_errno(ask_getxattr(fifo, "user.a", 0), ENODATA);
    assert_done(ask_chmod(fifo, 0640));
    assert_done(ask_unlink(ROOT, "fifo"));
    assert_int_equal(attributes(fifo).mode, S_IFIFO | 0640);
    assert_int_equal(attributes(fifo).nlink, 0);

    uint64_t file = look_up("file");
    host("rm root/file; mkfifo root/file");
    assert_errno(ask_open(file, O_RDONLY), ESTALE);
}

static void test_a_folder_cant_move_below_itself(UNUSED void **state)
{
    host("mkdir -p root/a/b/c");
    guest_boot(SHARED);
    uint64_t c = look_up("a/b/c");
    assert_errno(ask_rename(ROOT, "a", c, "a", 0), EINVAL);
    assert_errno(ask_rename(look_up("a/b"), "c", ROOT, "a", RENAME_EXCHANGE), EINVAL);
    assert_errno(ask_link(look_up("a"), c, "a"), EPERM);
    assert_int_equal(look_up("a/b/c"), c);
}

static void test_paths_may_be_of_any_depth(UNUSED void **state)
{
    guest_boot(PRIVATE);
    char name[NAME_MAX + 1] = {0};
    uint64_t folder = ROOT;
    for (size_t length = NAME_MAX; length > 200; length--) {
        memset(name, 'n', length);
        name[length] = '\0';
        folder = entry_id(ask_mkdir(folder, name, 0755));
    }
    uint64_t file = entry_id(ask_create(folder, "file", 0644));
    assert_done(ask_write(file, 0, BYTES("deep")));
    guest_load(guest_save());
    assert_string_equal(content(file), "deep");
}

static void test_only_private_files_are_cached(UNUSED void **state)
{
    host("touch root/file root/setuid; chmod u+s root/setuid");
    for (enum ground ground = SHARED; ground <= PRIVATE; ground++) {
        guest_boot(ground);
        uint64_t file = look_up("file");
        assert_int_equal(REPLY(fuse_entry_out)->entry_valid, ground == PRIVATE ? DAY : 0);
        assert_int_equal(REPLY(fuse_entry_out)->attr_valid, ground == PRIVATE ? DAY : 0);
        assert_int_equal(REPLY(fuse_entry_out)->attr_valid_nsec, 0);
        assert_done(ask_open(file, O_RDONLY));
        assert_int_equal(REPLY(fuse_open_out)->open_flags,
                         ground == PRIVATE ? FOPEN_KEEP_CACHE : 0);
        assert_done(ask(FUSE_OPENDIR, ROOT, NOTHING, NULL, NOTHING));
        assert_int_equal(!!(REPLY(fuse_open_out)->open_flags & FOPEN_CACHE_DIR), ground == PRIVATE);
        assert_errno(ask(FUSE_LOOKUP, ROOT, NOTHING, "absent", NOTHING),
                     ground == PRIVATE ? 0 : ENOENT);
        look_up("setuid");
        assert_int_equal(REPLY(fuse_entry_out)->attr_valid, 0);
    }
}

static void test_ids_are_stable_and_unique(UNUSED void **state)
{
    guest_boot(PRIVATE);
    uint64_t ids[20];
    for (size_t i = 0; i < ARRAY_LENGTH(ids); i++) {
        ids[i] = entry_id(ask_create(ROOT, "file", 0644));
        assert_in_range(ids[i], NODE_ID_FIRST, NODE_ID_END - 1);
        for (size_t j = 0; j < i; j++)
            assert_int_not_equal(ids[i], ids[j]);
        assert_done(ask_unlink(ROOT, "file"));
    }
    host("touch root/file");
    guest_boot(SHARED);
    assert_done(
        ask(FUSE_READDIR, ROOT, FIXED(fuse_read_in, .offset = 2, .size = 99), NULL, NOTHING));
    assert_int_equal(REPLY(fuse_dirent)->ino, ids[0]);
    assert_int_equal(look_up("file"), ids[0]);
}

static void test_a_deleted_file_lives_until_it_is_closed_and_forgotten(UNUSED void **state)
{
    host("echo old > root/file");
    guest_boot(PRIVATE);
    size_t descriptors = count_descriptors();
    uint64_t file = look_up("file");
    assert_done(ask_unlink(ROOT, "file"));
    assert_done(ask_open(file, O_RDONLY));
    assert_done(ask_open(file, O_RDWR));
    assert_done(ask_write(file, 0, BYTES("O")));
    assert_string_equal(content(file), "Old\n");
    assert_int_equal(attributes(file).nlink, 0);

    release(file);
    /* One that the guest's relay has answered itself. */
    buf_truncate(&guest.reply, 0);
    assert_done(file_server_answer(guest.server,
                                   FIXED(fuse_in_header, .len = sizeof(struct fuse_in_header),
                                         .opcode = FUSE_RELEASE, .nodeid = file),
                                   &guest.reply));
    assert_int_equal(guest.reply.length, 0);
    assert_int_equal(count_descriptors(), descriptors + 1);
    forget(file);
    assert_int_equal(count_descriptors(), descriptors);
    assert_errno(ask_getattr(file), ESTALE);
    host("test -z \"$(ls -A root)\"");
}

static void test_an_open_file_is_found_again_by_its_other_link(UNUSED void **state)
{
    host("touch root/a; ln root/a root/b");
    guest_boot(PRIVATE);
    uint64_t file = open_path("a", O_RDWR);
    assert_done(ask_unlink(ROOT, "a"));
    attributes(file);
    assert_int_equal(look_up("b"), file);
    assert_int_equal(attributes(file).nlink, 1);
}

static void test_an_upgraded_file_is_never_mixed_with_the_old(UNUSED void **state)
{
    host("echo old > root/open; echo old > root/closed");
    guest_boot(PRIVATE);
    uint64_t held = open_path("open", O_RDONLY), closed = look_up("closed");
    host("cd root; for f in open closed; do echo newer > new; mv new $f; done");

    assert_errno(ask_open(closed, O_RDONLY), ESTALE);
    assert_int_not_equal(look_up("closed"), closed);
    for (int i = 0; i < 2; i++) {
        assert_errno(ask_open(held, O_RDONLY), ESTALE);
        assert_errno(ask_open(held, O_RDWR), ESTALE);
        assert_string_equal(content(held), "old\n");
        guest_fork();
    }
    assert_string_equal(content(open_path("open", O_RDONLY)), "newer\n");
}

static void test_other_sandboxes_changes_are_seen(UNUSED void **state)
{
    host("cd root; echo old > closed; echo old > open; echo 1 > log; ln -s one link");
    guest_boot(SHARED);
    uint64_t closed = look_up("closed"), held = open_path("open", O_RDONLY);
    uint64_t log = open_path("log", O_WRONLY | O_APPEND), link = look_up("link");
    host("cd root; for f in open closed; do echo new > new; mv new $f; done\n"
         "echo 2 >> log; mv log log.1; rm link; ln -s two link");

    assert_done(ask_open(closed, O_RDONLY));
    assert_string_equal(content(closed), "new\n");
    assert_string_equal(content(open_path("open", O_RDONLY)), "new\n");
    assert_string_equal(content(held), "old\n");
    /* The guest keeps a symlink's target for as long as its id. */
    assert_int_not_equal(look_up("link"), link);

    assert_done(ask(FUSE_WRITE, log,
                    FIXED(fuse_write_in, .offset = 2, .size = 2, .flags = O_APPEND), NULL,
                    BYTES("3\n")));
    assert_string_equal(content(log), "1\n2\n3\n");
    assert_int_equal(look_up("log.1"), log);
    assert_errno(ask(FUSE_CREATE, ROOT, FIXED(fuse_create_in, .flags = O_TRUNC), "open", NOTHING),
                 ESTALE);
}

static void test_a_users_write_clears_setuid_and_setgid(UNUSED void **state)
{
    guest_boot(PRIVATE);
    uint64_t file = entry_id(ask_create(ROOT, "file", 06755));
    assert_int_equal(attributes(file).mode, S_IFREG | 06755);
    assert_done(ask(FUSE_WRITE, file,
                    FIXED(fuse_write_in, .size = 1, .write_flags = FUSE_WRITE_KILL_SUIDGID), NULL,
                    BYTES("x")));
    assert_int_equal(attributes(file).mode, S_IFREG | 0755);

    assert_done(ask_chmod(file, 06755));
    assert_done(ask(FUSE_OPEN, file, FIXED(fuse_open_in, O_RDWR | O_TRUNC, FUSE_OPEN_KILL_SUIDGID),
                    NULL, NOTHING));
    assert_int_equal(attributes(file).mode, S_IFREG | 0755);
    assert_int_equal(attributes(file).size, 0);

    assert_done(ask_chmod(file, 06744));
    assert_done(ask(FUSE_SETATTR, file,
                    FIXED(fuse_setattr_in, .valid = FATTR_SIZE | FATTR_KILL_SUIDGID), NULL,
                    NOTHING));
    assert_int_equal(attributes(file).mode, S_IFREG | 02744);
}

static void test_new_files_are_their_makers(UNUSED void **state)
{
    if (chown("lower", 1000, 50) < 0)
        skip(); /* not root, or root in a namespace with one id */
    host("mkdir root/team; chgrp 50 root/team; chmod 2777 root/team");
    guest_boot(PRIVATE);
    guest.uid = 1000;
    guest.gid = 1001;
    struct fuse_attr file = attributes(entry_id(ask_create(ROOT, "file", 04777)));
    assert_true(file.uid == 1000 && file.gid == 1001 && file.mode == (S_IFREG | 04755));
    struct fuse_attr link = attributes(entry_id(ask_symlink(ROOT, "link", "team")));
    assert_true(link.uid == 1000 && link.gid == 1001);
    struct fuse_attr folder = attributes(entry_id(ask_mkdir(look_up("team"), "folder", 0777)));
    assert_true(folder.uid == 1000 && folder.gid == 50 && folder.mode == (S_IFDIR | 02755));
    assert_int_equal(attributes(look_up("team")).uid, 0);
}

static void test_extended_attributes_and_acls(UNUSED void **state)
{
    static const struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[3];
    } acl = {{POSIX_ACL_XATTR_VERSION},
             {{ACL_USER_OBJ, 7, ~0U}, {ACL_GROUP_OBJ, 7, ~0U}, {ACL_OTHER, 0, ~0U}}};
    guest_boot(PRIVATE);
    uint64_t folder = entry_id(ask_mkdir(ROOT, "folder", 0755));
    if (ask_setxattr(folder, "user.a", BYTES("value"), 0) == -EOPNOTSUPP)
        skip(); /* tmpfs before Linux 6.6 */
    assert_done(ask_getxattr(folder, "user.a", 0));
    assert_int_equal(REPLY(fuse_getxattr_out)->size, 5);
    assert_errno(ask_getxattr(folder, "user.a", 4), ERANGE);
    assert_done(ask_getxattr(folder, "user.a", UINT32_MAX));
    assert_string_equal(buf_string(&guest.reply), "value");
    assert_done(ask_getxattr(folder, NULL, 1024));
    assert_non_null(memmem(guest.reply.data, guest.reply.length, "user.a", sizeof("user.a")));
    assert_done(ask(FUSE_REMOVEXATTR, folder, NOTHING, "user.a", NOTHING));
    assert_errno(ask_getxattr(folder, "user.a", 0), ENODATA);
    assert_errno(ask_getxattr(folder, "security.selinux", 0), EOPNOTSUPP);

    /* A default ACL overrides the umask. */
    assert_done(ask_setxattr(folder, "system.posix_acl_default", span_of(&acl, sizeof(acl)), 0));
    uint64_t file = entry_id(ask_create(folder, "file", 02666));
    assert_int_equal(attributes(file).mode, S_IFREG | 02660);
    assert_done(ask_setxattr(file, "system.posix_acl_access", span_of(&acl, sizeof(acl)),
                             FUSE_SETXATTR_ACL_KILL_SGID));
    assert_int_equal(attributes(file).mode, S_IFREG | 0770);
}

static void test_holes_copies_and_times(UNUSED void **state)
{
    host("echo data > root/from");
    guest_boot(PRIVATE);
    uint64_t from = open_path("from", O_RDONLY), to = entry_id(ask_create(ROOT, "to", 0644));
    assert_done(
        ask(FUSE_COPY_FILE_RANGE, from,
            FIXED(fuse_copy_file_range_in, .nodeid_out = to, .off_out = 4 * MIB, .len = ~0ULL),
            NULL, NOTHING));
    assert_int_equal(REPLY(fuse_write_out)->size, 5);
    assert_done(ask(FUSE_LSEEK, to, FIXED(fuse_lseek_in, .whence = SEEK_DATA), NULL, NOTHING));
    assert_int_equal(REPLY(fuse_lseek_out)->offset, 4 * MIB);
    assert_done(ask(FUSE_FALLOCATE, to, FIXED(fuse_fallocate_in, .offset = 5 * MIB, .length = 1),
                    NULL, NOTHING));
    assert_int_equal(attributes(to).size, 5 * MIB + 1);
    assert_done(ask(FUSE_FSYNC, to, FIXED(fuse_fsync_in, 0), NULL, NOTHING));
    assert_done(ask(FUSE_FSYNCDIR, ROOT, FIXED(fuse_fsync_in, 0), NULL, NOTHING));

    assert_done(ask(FUSE_SETATTR, from, FIXED(fuse_setattr_in, .valid = FATTR_MTIME, .mtime = 1234),
                    NULL, NOTHING));
    assert_int_equal(attributes(from).mtime, 1234);
    assert_int_not_equal(attributes(from).atime, 0);
    assert_done(ask_open(from, O_RDONLY));
}

static void test_a_replaced_shared_folder_is_not_mistaken_for_the_old(UNUSED void **state)
{
    host("mkdir -p root/cache/below; touch root/cache/file");
    guest_boot(SHARED);
    uint64_t folder = look_up("cache"), below = look_up("cache/below");
    host("cd root; mv cache old; cp -a old cache");

    for (int i = 0; i < 2; i++) {
        assert_errno(ask_unlink(folder, "file"), ESTALE);
        assert_errno(ask_create(below, "new", 0644), ESTALE);
        assert_int_not_equal(look_up("cache"), folder);
    }
    host("diff -r root/old root/cache");
}

static void test_an_open_file_is_not_lost_for_lack_of_descriptors(UNUSED void **state)
{
    host("echo data > root/file");
    guest_boot(PRIVATE);
    uint64_t file = open_path("file", O_RDONLY);
    assert_done(ask_rename(ROOT, "file", ROOT, "moved", 0));

    spare_descriptors(1);
    int result = ask_unlink(ROOT, "moved");
    spare_descriptors(-1);
    assert_errno(result, EMFILE);
    assert_done(ask_unlink(ROOT, "moved"));
    assert_string_equal(content(file), "data\n");
}

static void test_a_file_changed_while_nameless_opens_by_its_other_link(UNUSED void **state)
{
    host("touch root/a; ln root/a root/b");
    guest_boot(PRIVATE);
    uint64_t file = open_path("a", O_RDONLY);
    assert_done(ask_unlink(ROOT, "a"));
    assert_done(ask(FUSE_SETATTR, file, FIXED(fuse_setattr_in, .valid = FATTR_MTIME, .mtime = 1234),
                    NULL, NOTHING));
    assert_int_equal(open_path("b", O_RDONLY), file);
}

static void test_a_file_that_cant_be_handed_over_is_not_setuid(UNUSED void **state)
{
    guest_boot(PRIVATE);
    pid_t pid = fork();
    if (pid == 0) {
        /* A new user namespace lacks every id but the one that we map. */
        struct err err;
        if (unshare(CLONE_NEWUSER) < 0 ||
            file_printf_at(AT_FDCWD, "/proc/self/uid_map", &err, "0 %u 1", guest.uid) < 0)
            _exit(2);
        guest.uid = guest.gid = 1000;
        _exit(ask_create(ROOT, "file", 06755) != 0);
    }
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    if (WEXITSTATUS(status) == 2)
        skip(); /* no user namespaces */
    assert_int_equal(status, 0);
    host("test $(stat -c %a root/file) = 755");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        guest_test(test_the_version_and_features_are_negotiated),
        guest_test(test_malformed_requests_are_refused),
        guest_test(test_nothing_leads_out_of_the_root),
        guest_test(test_fifos_and_devices_are_never_opened),
        guest_test(test_a_folder_cant_move_below_itself),
        guest_test(test_paths_may_be_of_any_depth),
        guest_test(test_only_private_files_are_cached),
        guest_test(test_ids_are_stable_and_unique),
        guest_test(test_a_deleted_file_lives_until_it_is_closed_and_forgotten),
        guest_test(test_an_open_file_is_found_again_by_its_other_link),
        guest_test(test_an_upgraded_file_is_never_mixed_with_the_old),
        guest_test(test_other_sandboxes_changes_are_seen),
        guest_test(test_a_users_write_clears_setuid_and_setgid),
        guest_test(test_new_files_are_their_makers),
        guest_test(test_extended_attributes_and_acls),
        guest_test(test_holes_copies_and_times),
        guest_test(test_a_replaced_shared_folder_is_not_mistaken_for_the_old),
        guest_test(test_an_open_file_is_not_lost_for_lack_of_descriptors),
        guest_test(test_a_file_changed_while_nameless_opens_by_its_other_link),
        guest_test(test_a_file_that_cant_be_handed_over_is_not_setuid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
