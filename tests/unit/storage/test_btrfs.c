/* What only btrfs has: limits, qgroups and their sweep, with simple and with classic quotas. */
#include <sys/wait.h>

#include "runtime/storage/backend.h"
#include "runtime/storage/subvolume.h"
#include "tests/unit/storage/backends.h"

#define LIMIT_MB ((size_t)16)

static void set_limit(struct storage *storage, struct sandbox_id id, uint64_t limit_mb)
{
    struct err err;
    assert_ok(storage->backend->set_limit(storage, &id, limit_mb * MIB, &err), err);
}

/* The qgroups whose names in sysfs start with `prefix`. */
static size_t count_qgroups(struct storage *storage, const char *prefix)
{
    size_t count = 0;
    OWNED_DIR *listing = folder_list(storage_private_of(storage)->qgroups_fd);
    for (const struct dirent *entry; (entry = folder_next(listing));)
        count += span_starts_with(span_of_string(entry->d_name), prefix);
    return count;
}

/* Tidies until that many holders' qgroups are left. The kernel's cleaner takes its own time. */
static void sweep_down_to(struct storage *storage, size_t count)
{
    struct err err;
    for (int round = 0; round < 1000 && count_qgroups(storage, "1_") > count; round++) {
        assert_ok(subvolume_commit(storage->frozen_fd, &err), err);
        usleep(10000);
        assert_ok(storage->backend->tidy(storage, &err), err);
    }
    assert_int_equal(count_qgroups(storage, "1_"), count);
}

static void test_the_limit_covers_history_and_survives_a_thaw(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    set_limit(storage, first, LIMIT_MB);
    assert_int_equal(fill(fd, "root/old", 10), 0);
    freeze(storage, first, 1, FROZEN_EMPTY);

    thaw(storage, first, FROZEN_EMPTY, &fd);
    assert_int_equal(fill(fd, "refused", 10), EDQUOT);
    assert_int_equal(unlinkat(fd, "refused", 0), 0);

    drop(storage, first, 1);
    assert_int_equal(usage_mb(storage, first), 0);
    assert_int_equal(fill(fd, "new", 10), 0);
}

static void test_a_full_holder_can_be_frozen_shared_and_thawed(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    put_file(fd, "root/file", 0644, "text");
    set_limit(storage, first, LIMIT_MB);
    assert_int_equal(fill(fd, "root/big", 2 * LIMIT_MB), EDQUOT);
    set_limit(storage, first, 1);

    assert_true(freeze(storage, first, 1, FROZEN_EMPTY));
    share(storage, first, 1, second, 1);
    share(storage, second, 1, first, 2);
    thaw(storage, first, FROZEN_EMPTY, &fd);
    thaw(storage, first, 2, &fd);
    assert_holds(fd, "root/file", "text");
    assert_int_equal(fill(fd, "root/more", 1), EDQUOT);
    drop(storage, first, 1);
}

static void test_a_fork_has_a_limit_of_its_own(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    assert_int_equal(fill(fd, "root/inherited", 4), 0);
    freeze(storage, first, 1, FROZEN_EMPTY);
    share(storage, first, 1, second, 1);
    thaw(storage, second, 1, &fd);
    assert_int_equal(usage_mb(storage, second), storage->freezes_slowly ? 4 : 0);

    set_limit(storage, second, LIMIT_MB);
    assert_int_equal(fill(fd, "root/own", 2 * LIMIT_MB), EDQUOT);
    assert_int_equal(usage_mb(storage, first), 4);
}

static void test_only_our_spent_qgroups_are_swept(void **state)
{
    struct err err;
    struct storage *storage = storage_or_skip(state);
    uint64_t operators = ((uint64_t)1 << QUOTA_LEVEL_SHIFT) + 100;
    assert_ok(quota_create(storage->frozen_fd, operators, &err), err);

    OWNED_FD fd = start(storage, first);
    assert_int_equal(fill(fd, "root/file", 1), 0);
    freeze(storage, first, 1, FROZEN_EMPTY);
    thaw(storage, first, 1, &fd);
    share(storage, first, 1, second, 1);
    fd_close(&fd);
    remove_holder(storage, first);
    assert_ok(storage->backend->tidy(storage, &err), err);
    assert_true(exists(storage->frozen_fd, "sb-2222222222/1/root/file"));

    /* The same id again, as after a restore from an archive. */
    fd = start(storage, first);
    assert_int_equal(usage_mb(storage, first), 0);

    remove_holder(storage, second);
    sweep_down_to(storage, 2);
    assert_int_equal(count_qgroups(storage, "0_"), 2); /* the pool's top, and the new folder */
    set_limit(storage, first, 1);
    assert_int_equal(fill(fd, "root/file", 2), EDQUOT);
}

/* More members than one search returns. */
static void test_a_long_history_is_reclaimed_and_swept(void **state)
{
    struct err err;
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    for (int round = 0; round < 150; round++)
        thaw(storage, first, FROZEN_EMPTY, &fd);
    assert_int_equal(fill(fd, "file", 4), 0);
    assert_int_equal(usage_mb(storage, first), 4);

    thaw(storage, first, FROZEN_EMPTY, &fd);
    assert_int_equal(usage_mb(storage, first), 0);
    assert_ok(storage->backend->tidy(storage, &err), err);
    assert_int_equal(count_qgroups(storage, "0_"), 2);
}

static void test_a_subvolume_from_elsewhere_is_adopted_with_its_limit(void **state)
{
    struct err err;
    struct storage *storage = storage_or_skip(state);
    OWNED_SUBVOLUME old = {.fd = -1};
    assert_ok(subvolume_create(storage->sandboxes_fd, first.text, SUBVOLUME_NO_QGROUP, &err), err);
    assert_ok(subvolume_open(storage->sandboxes_fd, first.text, &old, &err), err);
    assert_ok(quota_set_limit(old.fd, old.info.treeid, LIMIT_MB * MIB, &err), err);
    assert_int_equal(fill(old.fd, "file", 10), 0);

    assert_int_equal(usage_mb(storage, first), 10);
    assert_int_equal(fill(old.fd, "refused", 10), EDQUOT);
    set_limit(storage, first, 4 * LIMIT_MB);
    assert_int_equal(fill(old.fd, "allowed", 10), 0);
}

static void test_what_a_killed_thaw_left_is_cleared(void **state)
{
    struct err err;
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    OWNED_FD trees_fd = openat(storage->frozen_fd, first.text, O_RDONLY | O_CLOEXEC);
    assert_ok(subvolume_create(trees_fd, "swap", SUBVOLUME_NO_QGROUP, &err), err);
    put_file(trees_fd, "swap/stale", 0644, "stale");

    thaw(storage, first, FROZEN_EMPTY, &fd);
    assert_false(exists(fd, "stale"));
    assert_false(exists(trees_fd, "swap"));
}

static size_t count_discarded(struct storage *storage)
{
    size_t count = 0;
    OWNED_DIR *listing = folder_list(storage_private_of(storage)->discarded_fd);
    while (folder_next(listing))
        count++;
    return count;
}

static void test_what_a_thaw_replaced_goes_later(void **state)
{
    struct err err;
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    thaw(storage, first, FROZEN_EMPTY, &fd);
    assert_int_equal(count_discarded(storage), 1);
    assert_ok(storage->backend->tidy(storage, &err), err);
    assert_int_equal(count_discarded(storage), 0);

    thaw(storage, first, FROZEN_EMPTY, &fd);
    remove_holder(storage, first);
    assert_int_equal(count_discarded(storage), 0);
}

/* Its device's number changes, so the walk no longer knows its top. */
static void test_a_walk_ends_when_its_subvolume_is_removed(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    for (int i = 0; i < 5000; i++) {
        char path[32];
        snprintf(path, sizeof(path), "root/%d/%d", i / 50, i);
        put_file(fd, path, 0644, "");
    }

    pid_t walker = fork();
    if (walker == 0) {
        struct err err;
        uint64_t bytes;
        alarm(20);
        while (storage->backend->measure(storage, &first, &bytes, &err) == 0)
            continue;
        _exit(EXIT_SUCCESS);
    }
    int status;
    usleep(30000);
    remove_holder(storage, first);
    assert_int_equal(waitpid(walker, &status, 0), walker);
    assert_int_equal(status, 0);
}

static bool is_touched(const struct buf *inodes, int dir_fd, const char *path)
{
    uint64_t inode = status_of(dir_fd, path).st_ino;
    return bsearch(&inode, inodes->data, inodes->length / sizeof(inode), sizeof(inode),
                   compare_u64);
}

static void test_few_inodes_are_touched_by_a_change_even_after_a_thaw(void **state)
{
    const int files = 3000;
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    for (int i = 0; i < files; i++) {
        char path[32];
        snprintf(path, sizeof(path), "root/%d/in/%d", i / 100, i);
        put_file(fd, path, 0644, "");
    }
    freeze(storage, first, 1, FROZEN_EMPTY);
    assert_int_equal(fchmodat(fd, "root/5/in/550", 0600, 0), 0);
    freeze(storage, first, 2, 1);
    thaw(storage, first, 1, &fd);
    assert_int_equal(fchmodat(fd, "root/25/in/2550", 0600, 0), 0);
    freeze(storage, first, 3, 1);
    drop(storage, first, 1);

    struct err err;
    OWNED_BUF inodes = {0};
    assert_ok(storage->backend->list_touched(storage, &(struct frozen_id){first, 2},
                                             &(struct frozen_id){first, 3}, &inodes, &err),
              err);
    const char *paths[] = {"root", "root/5", "root/5/in/550", "root/25", "root/25/in/2550"};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++)
        assert_true(is_touched(&inodes, fd, paths[i]));
    assert_false(is_touched(&inodes, fd, "root/15"));
    assert_in_range(inodes.length / sizeof(uint64_t), 1, files / 5);
}

static void test_the_kind_is_fixed_while_it_holds_a_tree(void **state)
{
    struct err err;
    struct fixture *fixture = *state;
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    put_file(fd, "root/file", 0644, "text");
    freeze(storage, first, 1, FROZEN_EMPTY);
    share(storage, first, 1, second, 1);
    remove_holder(storage, first);

    fd_close(&fd);
    fixture_close(fixture);
    struct storage *folders = NULL;
    struct storage_options options = {.kind = STORAGE_FOLDERS, .path = fixture->path};
    assert_int_equal(storage_open(&options, &folders, &err), -1);
    assert_int_equal(err.code, ERR_CONFLICT);

    fixture_reopen(fixture);
    remove_holder(fixture->storage, second);
    fixture->kind = STORAGE_FOLDERS;
    fixture_reopen(fixture);
    assert_int_equal(fixture->storage->backend->kind, STORAGE_FOLDERS);
    assert_false(fixture->storage->freezes_slowly);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BTRFS(test_the_limit_covers_history_and_survives_a_thaw),
        ON_BTRFS(test_a_full_holder_can_be_frozen_shared_and_thawed),
        ON_BTRFS(test_a_fork_has_a_limit_of_its_own),
        ON_BTRFS(test_only_our_spent_qgroups_are_swept),
        ON(btrfs, test_a_long_history_is_reclaimed_and_swept),
        ON_BTRFS(test_a_subvolume_from_elsewhere_is_adopted_with_its_limit),
        ON(btrfs, test_what_a_killed_thaw_left_is_cleared),
        ON(btrfs, test_what_a_thaw_replaced_goes_later),
        ON(btrfs, test_a_walk_ends_when_its_subvolume_is_removed),
        ON(btrfs, test_few_inodes_are_touched_by_a_change_even_after_a_thaw),
        ON_BTRFS(test_the_kind_is_fixed_while_it_holds_a_tree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
