/* Frozen trees in plain folders: what is kept, what counts as a change, and what goes wrong. */
#include <errno.h>
#include <linux/capability.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/unit/folders/fixture.h"

#define HOLDER "sb-0000000001/"

static struct stat frozen_status(struct fixture *f, const char *path)
{
    struct stat status = status_of(f->storage->frozen_fd, path);
    assert_int_not_equal(status.st_mode, 0);
    return status;
}

static int put_bytes(int dir_fd, const char *path, size_t length)
{
    OWNED char *text = calloc(1, length + 1);
    assert_non_null(text);
    put_file(dir_fd, path, 0644, memset(text, 'x', length));
    return openat(dir_fd, path, O_RDWR | O_CLOEXEC);
}

static void put_xattr(int dir_fd, const char *path, const char *key, struct span value)
{
    char full[PATH_MAX];
    snprintf(full, sizeof(full), "/proc/self/fd/%d/%s", dir_fd, path);
    if (lsetxattr(full, key, value.data, value.length, 0) < 0)
        assert_true(errno == ENOTSUP || (errno == EPERM && !strstr(key, "user.")));
}

static void put_acls(int dir_fd, const char *path)
{
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } acl = {{POSIX_ACL_XATTR_VERSION},
             {{ACL_USER_OBJ, 7, 0},
              {ACL_USER, 5, geteuid()},
              {ACL_GROUP_OBJ, 1, 0},
              {ACL_MASK, 5, 0},
              {ACL_OTHER, 0, 0}}};
    put_xattr(dir_fd, path, "system.posix_acl_access", span_of(&acl, sizeof(acl)));
    put_xattr(dir_fd, path, "system.posix_acl_default", span_of(&acl, sizeof(acl)));
}

static void test_every_kind_of_file_survives_freeze_share_and_thaw(void **state)
{
    struct fixture *f = *state;
    int root = f->root_fd;
    put_file(root, "acl/made-before-the-acl", 0644, "text");
    put_acls(root, "acl");
    put_file(root, "bin/tool", 0755, "program");
    put_link(root, "bin/outward", "/etc/passwd");
    put_folder(root, "tmp", 01777);
    assert_int_equal(linkat(root, "bin/tool", root, "tmp/alias", 0), 0);
    assert_int_equal(mknodat(root, "fifo", S_IFIFO | 0640, 0), 0);
    assert_int_equal(mknodat(root, "socket", S_IFSOCK | 0600, 0), 0);
    if (mknodat(root, "whiteout", S_IFCHR, 0) < 0)
        assert_int_equal(errno, EPERM); /* an overlay can't hold one */
    if (geteuid() == 0) {
        assert_int_equal(fchownat(root, "bin/tool", 12, 34, 0), 0);
        assert_int_equal(fchownat(root, "bin/outward", 56, 78, AT_SYMLINK_NOFOLLOW), 0);
    }
    assert_int_equal(fchmodat(root, "bin/tool", 06755, 0), 0);
    struct vfs_cap_data capability = {VFS_CAP_REVISION_2, {{.permitted = 1 << CAP_NET_RAW}}};
    put_xattr(root, "bin/tool", "security.capability", span_of(&capability, sizeof(capability)));
    put_xattr(root, "bin/outward", "trusted.overlay.origin", span_of("", 0));
    put_xattr(root, "tmp", "user.overlay.opaque", span_of_string("y"));
    put_folder(root, "bin", 0555);

    OWNED_DESCRIPTION before = describe(f, first, LIVE);
    assert_true(freeze(f, 1, FROZEN_EMPTY));
    assert_live_is_copy_of(f, first, 1);
    assert_false(exists(f->storage->frozen_fd, HOLDER "1/root-work"));

    share(f, (struct frozen_id){first, 1}, (struct frozen_id){second, 7});
    struct err err;
    assert_ok(f->storage->backend->remove(f->storage, &first, &err), err);
    assert_false(exists(f->storage->frozen_fd, first.text));
    thaw(f, second, 7);
    assert_holds(f, second, LIVE, &before);
    assert_live_is_copy_of(f, second, 7);
}

static void test_holes_stay_holes(void **state)
{
    struct fixture *f = *state;
    OWNED_FD fd = put_bytes(f->root_fd, "sparse", 10);
    off_t middle = (off_t)(MIB * MIB / 2);
    assert_int_equal(pwrite(fd, "middle", 6, middle), 6);
    assert_int_equal(ftruncate(fd, 2 * middle), 0);

    assert_true(freeze(f, 1, FROZEN_EMPTY));
    assert_false(freeze(f, 2, 1));
    struct stat status = frozen_status(f, HOLDER "1/root/sparse");
    assert_int_equal(status.st_size, 2 * middle);
    assert_in_range(status.st_blocks, 1, MIB / S_BLKSIZE);
    char text[7] = "";
    OWNED_FD copy_fd = openat(f->storage->frozen_fd, HOLDER "1/root/sparse", O_RDONLY | O_CLOEXEC);
    assert_int_equal(pread(copy_fd, text, 6, middle), 6);
    assert_string_equal(text, "middle");
}

static void test_new_layers_are_as_good_as_none(void **state)
{
    struct fixture *f = *state;
    put_xattr(f->root_fd, ".", "user.overlay.uuid", span_of_string("of the mount"));
    assert_false(freeze(f, 1, FROZEN_EMPTY));
    assert_false(exists(f->storage->frozen_fd, first.text));

    assert_int_equal(fchmod(f->root_fd, 0700), 0);
    assert_true(freeze(f, 1, FROZEN_EMPTY));
    thaw(f, first, FROZEN_EMPTY);
    assert_int_equal(f->root_fd, -1);
    assert_false(freeze(f, 2, FROZEN_EMPTY));
}

static void test_only_what_changed_is_copied(void **state)
{
    struct fixture *f = *state;
    put_file(f->root_fd, "old/same", 0644, "same");
    put_file(f->root_fd, "edited", 0644, "one");
    assert_true(freeze(f, 1, FROZEN_EMPTY));

    struct stat holder = frozen_status(f, HOLDER);
    assert_false(freeze(f, 2, 1));
    struct stat holder_after = frozen_status(f, HOLDER);
    assert_memory_equal(&holder.st_mtim, &holder_after.st_mtim, sizeof(holder.st_mtim));

    put_file(f->root_fd, "edited", 0644, "two");
    assert_int_equal(renameat(f->root_fd, "old", f->root_fd, "new"), 0);
    assert_true(freeze(f, 2, 1));
    assert_live_is_copy_of(f, first, 2);
    assert_int_equal(frozen_status(f, HOLDER "1/root/old/same").st_ino,
                     frozen_status(f, HOLDER "2/root/new/same").st_ino);

    ino_t live_inode = status_of(f->root_fd, "new/same").st_ino;
    thaw(f, first, 1);
    assert_live_is_copy_of(f, first, 1);
    assert_int_equal(status_of(f->root_fd, "old/same").st_ino, live_inode);
    assert_false(freeze(f, 3, 1));
}

static void test_a_change_that_keeps_size_and_mtime_is_seen_at_once(void **state)
{
    struct fixture *f = *state;
    const struct timespec times[2] = {{1, 0}, {1, 0}};
    for (uint32_t serial = 1; serial <= 20; serial++) {
        put_file(f->root_fd, "file", 0644, serial % 2 ? "odd." : "even");
        assert_int_equal(utimensat(f->root_fd, "file", times, 0), 0);
        assert_true(freeze(f, serial, serial - 1));
        assert_live_is_copy_of(f, first, serial);
    }
}

static void test_writes_through_a_mapping_are_seen(void **state)
{
    struct fixture *f = *state;
    int fd = put_bytes(f->root_fd, "mapped", 4096);
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(page, MAP_FAILED);
    close(fd);

    page[0] = 'a';
    assert_true(freeze(f, 1, FROZEN_EMPTY));
    assert_false(freeze(f, 2, 1));
    page[0] = 'b';
    assert_true(freeze(f, 2, 1));
    page[0] = 'c';
    munmap(page, 4096);
    assert_true(freeze(f, 3, 2));
    assert_live_is_copy_of(f, first, 3);
    assert_false(freeze(f, 4, 3));
}

static void test_a_doubtful_index_or_previous_tree_means_a_copy(void **state)
{
    struct fixture *f = *state;
    int frozen_fd = f->storage->frozen_fd;
    put_file(f->root_fd, "file", 0644, "one");
    assert_true(freeze(f, 1, FROZEN_EMPTY));
    put_file(f->root_fd, "file", 0644, "two");
    assert_true(freeze(f, 2, 1));
    assert_true(freeze(f, 3, 1));
    assert_true(freeze(f, 4, 99));

    OWNED_FD index_fd = openat(frozen_fd, HOLDER "index", O_RDWR | O_CLOEXEC);
    assert_int_equal(pwrite(index_fd, "!", 1, lseek(index_fd, -3, SEEK_END)), 1);
    assert_true(freeze(f, 5, 4));
    assert_int_equal(unlinkat(frozen_fd, HOLDER "index", 0), 0);
    assert_true(freeze(f, 6, 5));
    share(f, (struct frozen_id){first, 1}, (struct frozen_id){first, 6});
    assert_true(freeze(f, 7, 6));

    put_file(frozen_fd, HOLDER "7/root/file", 0644, "");
    put_file(f->root_fd, "other", 0644, "");
    assert_true(freeze(f, 8, 7));
    assert_live_is_copy_of(f, first, 8);
}

static void test_leftovers_are_replaced(void **state)
{
    struct fixture *f = *state;
    int frozen_fd = f->storage->frozen_fd;
    put_file(f->root_fd, "file", 0644, "text");
    put_file(frozen_fd, HOLDER "1/root/stale", 0644, "");
    put_file(frozen_fd, HOLDER "staged/root/stale", 0644, "");
    assert_true(freeze(f, 1, FROZEN_EMPTY));
    assert_live_is_copy_of(f, first, 1);

    struct err err;
    put_file(frozen_fd, HOLDER "staged/root/stale", 0644, "");
    assert_ok(f->storage->backend->tidy(f->storage, &err), err);
    assert_false(exists(frozen_fd, HOLDER "staged"));

    drop(f, first, 1);
    drop(f, first, 1);
    drop(f, second, 1);
    assert_int_equal(f->storage->backend->thaw(f->storage, &(struct frozen_id){first, 1}, &err),
                     -1);
    assert_int_equal(err.code, ERR_NOT_FOUND);
    assert_true(exists(f->storage->sandboxes_fd, HOLDER "root/file"));
}

static void test_usage_counts_each_version_of_a_file_once(void **state)
{
    struct fixture *f = *state;
    close(put_bytes(f->root_fd, "kept", MIB));
    for (uint32_t serial = 1; serial <= 3; serial++) {
        close(put_bytes(f->root_fd, "rewritten", MIB));
        assert_true(freeze(f, serial, serial - 1));
        assert_int_equal(usage(f, first) / MIB, 1 + serial);
    }

    share(f, (struct frozen_id){first, 1}, (struct frozen_id){second, 1});
    drop(f, first, 1);
    assert_int_equal(usage(f, first) / MIB, 3);
    assert_int_equal(usage(f, second) / MIB, 2);
    drop(f, first, 3);
    drop(f, first, 2);
    assert_int_equal(usage(f, first) / MIB, 2);
}

/* Far deeper than a path can name. Returns the last folder. */
static int go_deep(int top_fd, bool make)
{
    int fd = openat(top_fd, ".", O_DIRECTORY | O_CLOEXEC);
    for (int depth = 0; depth < 1500; depth++) {
        OWNED_FD parent_fd = fd;
        if (make)
            assert_int_equal(mkdirat(parent_fd, "deeper", 0755), 0);
        fd = openat(parent_fd, "deeper", O_DIRECTORY | O_CLOEXEC);
    }
    return fd;
}

static void test_any_depth_is_kept(void **state)
{
    struct fixture *f = *state;
    OWNED_FD made_fd = go_deep(f->root_fd, true);
    put_file(made_fd, "a/file", 0644, "deep");
    put_folder(made_fd, "b", 0755);
    assert_int_equal(linkat(made_fd, "a/file", made_fd, "b/link", 0), 0);
    assert_true(freeze(f, 1, FROZEN_EMPTY));
    put_file(made_fd, "b/link", 0644, "overwritten");

    thaw(f, first, 1);
    OWNED_FD thawed_fd = go_deep(f->root_fd, false);
    assert_int_equal(status_of(thawed_fd, "b/link").st_size, 4);
    assert_int_equal(status_of(thawed_fd, "b/link").st_ino, status_of(thawed_fd, "a/file").st_ino);
}

static _Noreturn void churn(int root_fd)
{
    static const char *const names[] = {"folder", "outward", "fifo", "file", "other/inner"};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int fd = openat(root_fd, "growing", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    for (unsigned turn = 0;; turn++) {
        renameat2(root_fd, names[turn % 5], root_fd, names[turn / 5 % 5], RENAME_EXCHANGE);
        if (write(fd, "more", 4) < 0 || (turn % 10000 == 0 && ftruncate(fd, 0) < 0))
            _exit(EXIT_FAILURE);
    }
}

static void test_a_folder_that_changes_meanwhile_leads_nowhere_else(void **state)
{
    struct fixture *f = *state;
    const struct scratch *scratch = f->scratch;
    char outside[PATH_MAX + 16];
    snprintf(outside, sizeof(outside), "%s/outside", scratch->path);
    put_file(scratch->fd, "outside/secret", 0644, "secret");
    put_link(f->root_fd, "outward", outside);
    put_file(f->root_fd, "folder/a/b", 0644, "text");
    put_file(f->root_fd, "other/inner/c", 0644, "text");
    put_file(f->root_fd, "file", 0644, "text");
    assert_int_equal(mknodat(f->root_fd, "fifo", S_IFIFO | 0644, 0), 0);

    pid_t child = fork();
    if (child == 0)
        churn(f->root_fd);
    uint32_t latest = FROZEN_EMPTY;
    while (latest < 30) {
        latest += freeze(f, latest + 1, latest);
        assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
        OWNED_DESCRIPTION tree = describe(f, first, latest);
        assert_null(strstr(buf_string(&tree.text), "secret"));
    }
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);

    latest += freeze(f, latest + 1, latest);
    assert_live_is_copy_of(f, first, latest);
}

static bool enter_own_mount_namespace(void)
{
    struct err err;
    unsigned uid = geteuid();
    unsigned gid = getegid();
    if (unshare(CLONE_NEWNS) < 0 &&
        (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 ||
         file_printf_at(AT_FDCWD, "/proc/self/setgroups", &err, "deny") < 0 ||
         file_printf_at(AT_FDCWD, "/proc/self/uid_map", &err, "0 %u 1", uid) < 0 ||
         file_printf_at(AT_FDCWD, "/proc/self/gid_map", &err, "0 %u 1", gid) < 0))
        return false;
    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;
}

/* The last, since it leaves the process in other namespaces. */
static void test_a_full_disk_leaves_all_as_it_was(void **state)
{
    struct fixture *f = *state;
    const struct scratch *scratch = f->scratch;
    if (!enter_own_mount_namespace())
        skip();
    fixture_close(f);
    assert_int_equal(mount("tmpfs", scratch->path, "tmpfs", 0, "size=4m,mode=700"), 0);
    fixture_open(f);

    close(put_bytes(f->root_fd, "file", MIB));
    assert_true(freeze(f, 1, FROZEN_EMPTY));
    OWNED_DESCRIPTION tree = describe(f, first, 1);
    close(put_bytes(f->root_fd, "file", 5 * MIB / 2));
    OWNED_DESCRIPTION live = describe(f, first, LIVE);

    struct err err;
    bool made;
    const struct storage_backend *backend = f->storage->backend;
    assert_int_equal(backend->freeze(f->storage, &(struct frozen_id){first, 2}, 1, &made, &err),
                     -1);
    assert_int_equal(err.code, ERR_LIMIT);
    assert_int_equal(backend->thaw(f->storage, &(struct frozen_id){first, 1}, &err), -1);
    assert_int_equal(err.code, ERR_LIMIT);
    assert_false(exists(f->storage->frozen_fd, HOLDER "2"));
    assert_false(exists(f->storage->frozen_fd, HOLDER "staged"));
    assert_holds(f, first, 1, &tree);
    assert_holds(f, first, LIVE, &live);

    close(put_bytes(f->root_fd, "file", 1));
    thaw(f, first, 1);
    assert_holds(f, first, LIVE, &tree);
    assert_int_equal(umount2(scratch->path, MNT_DETACH), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDERS_TEST(test_every_kind_of_file_survives_freeze_share_and_thaw),
        FOLDERS_TEST(test_holes_stay_holes),
        FOLDERS_TEST(test_new_layers_are_as_good_as_none),
        FOLDERS_TEST(test_only_what_changed_is_copied),
        FOLDERS_TEST(test_a_change_that_keeps_size_and_mtime_is_seen_at_once),
        FOLDERS_TEST(test_writes_through_a_mapping_are_seen),
        FOLDERS_TEST(test_a_doubtful_index_or_previous_tree_means_a_copy),
        FOLDERS_TEST(test_leftovers_are_replaced),
        FOLDERS_TEST(test_usage_counts_each_version_of_a_file_once),
        FOLDERS_TEST(test_any_depth_is_kept),
        FOLDERS_TEST(test_a_folder_that_changes_meanwhile_leads_nowhere_else),
        FOLDERS_TEST(test_a_full_disk_leaves_all_as_it_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
