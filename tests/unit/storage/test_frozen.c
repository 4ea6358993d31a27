/* What storage.h promises of frozen trees, on every back end. */
#include <sys/mman.h>

#include "tests/unit/storage/backends.h"

#define OTHER_ID 1234

static size_t count_trees(struct storage *storage, struct sandbox_id id)
{
    struct err err;
    OWNED_BUF serials = {0};
    assert_ok(storage_list_frozen(storage, &id, &serials, &err), err);
    return serials.length / sizeof(uint32_t);
}

static void append_id(const struct sandbox_id *id, void *text)
{
    buf_append_string(text, id->text);
}

static void assert_lists(struct storage *storage, const char *expected)
{
    struct err err;
    OWNED_BUF listed = {0};
    assert_ok(storage_list(storage, append_id, &listed, &err), err);
    assert_string_equal(buf_string(&listed), expected);
}

static void set_attribute(int dir_fd, const char *path, const char *value)
{
    OWNED_FD fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    assert_int_equal(fsetxattr(fd, "user.note", value, strlen(value), 0), 0);
}

static void describe(int dir_fd, const char *path, struct buf *out)
{
    char note[64] = "";
    char content[64] = "";
    struct stat status = status_of(dir_fd, path);
    OWNED_FD fd = openat(dir_fd, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0)
        fgetxattr(fd, "user.note", note, sizeof(note) - 1);
    if (S_ISREG(status.st_mode))
        assert_true(read(fd, content, sizeof(content) - 1) >= 0);
    if (S_ISLNK(status.st_mode))
        assert_true(readlinkat(dir_fd, path, content, sizeof(content) - 1) > 0);
    buf_printf(out, "%s: mode %o, owner %u:%u, %u links, time %lld.%ld, note %s, holds %s\n", path,
               status.st_mode, status.st_uid, status.st_gid,
               S_ISDIR(status.st_mode) ? 1 : (unsigned)status.st_nlink,
               (long long)status.st_mtim.tv_sec, status.st_mtim.tv_nsec, note, content);
}

static void describe_sample(int dir_fd, struct buf *out)
{
    static const char *const paths[] = {"root",        "root/a",      "root/a/file", "root/a/twin",
                                        "root/a/link", "root/a/pipe", "usr/bin/tool"};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++)
        describe(dir_fd, paths[i], out);
}

static void put_sample(int dir_fd)
{
    put_file(dir_fd, "root/a/file", 0640, "text");
    put_file(dir_fd, "usr/bin/tool", 04755, "program");
    put_link(dir_fd, "root/a/link", "/etc/passwd");
    assert_int_equal(linkat(dir_fd, "root/a/file", dir_fd, "root/a/twin", 0), 0);
    assert_int_equal(mkfifoat(dir_fd, "root/a/pipe", 0600), 0);
    put_folder(dir_fd, "root/a", 01750);
    set_attribute(dir_fd, "root/a", "folder");
    set_attribute(dir_fd, "root/a/file", "file");
    if (geteuid() == 0)
        assert_int_equal(fchownat(dir_fd, "root/a/file", OTHER_ID, OTHER_ID, 0), 0);
}

static void test_a_thaw_brings_back_all_that_was_frozen(void **state)
{
    struct err err;
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    OWNED_BUF before = {0};
    OWNED_BUF after = {0};
    put_sample(fd);
    describe_sample(fd, &before);
    assert_true(freeze(storage, first, 1, FROZEN_EMPTY));

    assert_ok(tree_remove(fd, "root/a", &err), err);
    put_file(fd, "usr/bin/tool", 0600, "spoilt");
    put_file(fd, "root/new", 0644, "new");
    assert_true(freeze(storage, first, 2, 1));

    thaw(storage, first, 1, &fd);
    describe_sample(fd, &after);
    assert_string_equal(buf_string(&after), buf_string(&before));
    assert_false(exists(fd, "root/new"));
    assert_int_equal(status_of(fd, ".").st_mode, S_IFDIR | 0700);

    thaw(storage, first, 2, &fd);
    assert_holds(fd, "usr/bin/tool", "spoilt");
    assert_false(exists(fd, "root/a"));
}

static void test_writing_to_a_thawed_folder_leaves_the_tree(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    put_file(fd, "root/file", 0644, "frozen");
    freeze(storage, first, 1, FROZEN_EMPTY);
    for (int round = 0; round < 2; round++) {
        put_file(fd, "root/file", 0644, "change");
        assert_holds(storage->frozen_fd, "sb-1111111111/1/root/file", "frozen");
        thaw(storage, first, 1, &fd);
        assert_holds(fd, "root/file", "frozen");
    }
}

static void test_thawing_nothing_gives_an_empty_folder(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    put_file(fd, "root/file", 0644, "text");
    thaw(storage, first, FROZEN_EMPTY, &fd);
    assert_false(exists(fd, "root/file"));
    assert_false(freeze(storage, first, 1, FROZEN_EMPTY));

    thaw(storage, second, FROZEN_EMPTY, &fd);
    assert_int_equal(status_of(fd, ".").st_mode, S_IFDIR | 0700);
}

static void test_no_change_makes_no_tree(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    assert_false(freeze(storage, first, 1, FROZEN_EMPTY));
    assert_int_equal(count_trees(storage, first), 0);

    put_sample(fd);
    assert_true(freeze(storage, first, 1, FROZEN_EMPTY));
    assert_holds(fd, "root/a/file", "text");
    OWNED_FD other_fd = start(storage, second);
    put_file(other_fd, "root/file", 0644, "another's");
    assert_false(freeze(storage, first, 2, 1));

    thaw(storage, first, 1, &fd);
    assert_false(freeze(storage, first, 2, 1));
    assert_int_equal(count_trees(storage, first), 1);
}

static void test_empty_layers_can_change_too(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    put_folder(fd, "usr", 0700);
    assert_true(freeze(storage, first, 1, FROZEN_EMPTY));

    OWNED_FD second_fd = start(storage, second);
    set_attribute(second_fd, "root", "note");
    assert_true(freeze(storage, second, 1, FROZEN_EMPTY));
}

/* Each follows a freeze at once, and so may fall in the same tick of the clock. */
static void test_every_kind_of_change_is_seen(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    assert_int_equal(fill(fd, "root/file", 1), 0);
    OWNED_FD file_fd = openat(fd, "root/file", O_RDWR | O_CLOEXEC);
    uint32_t serial = 1;
    freeze(storage, first, serial, FROZEN_EMPTY);

#define ASSERT_SEEN(call)                                        \
    do {                                                         \
        assert_true((call) >= 0);                                \
        assert_true(freeze(storage, first, serial + 1, serial)); \
        serial++;                                                \
    } while (0)
    ASSERT_SEEN(pwrite(file_fd, "a", 1, 100));
    ASSERT_SEEN(pwrite(file_fd, "b", 1, 100));
    ASSERT_SEEN(pwrite(file_fd, "c", 1, 100) < 0 ? -1 : fsync(file_fd));
    ASSERT_SEEN(ftruncate(file_fd, 8 * KIB));
    ASSERT_SEEN(fchmod(file_fd, 0600));
    ASSERT_SEEN(futimens(file_fd, (struct timespec[]){{1, 0}, {1, 0}}));
    ASSERT_SEEN(fsetxattr(file_fd, "user.note", "a", 1, 0));
    ASSERT_SEEN(fremovexattr(file_fd, "user.note"));
    ASSERT_SEEN(linkat(fd, "root/file", fd, "root/twin", 0));
    ASSERT_SEEN(renameat(fd, "root/twin", fd, "root/other"));
    ASSERT_SEEN(unlinkat(fd, "root/other", 0));
    ASSERT_SEEN(symlinkat("file", fd, "root/link"));
    ASSERT_SEEN(mkdirat(fd, "usr/folder", 0755));
}

static void test_a_store_to_a_mapping_is_frozen(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    put_file(fd, "root/file", 0644, "0");
    OWNED_FD file_fd = openat(fd, "root/file", O_RDWR | O_CLOEXEC);
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file_fd, 0);
    assert_true(page != MAP_FAILED);

    for (uint32_t serial = 1; serial <= 3; serial++) {
        char path[64];
        char expected[] = {(char)('0' + serial), '\0'};
        *page = expected[0];
        assert_true(freeze(storage, first, serial, serial - 1));
        snprintf(path, sizeof(path), "%s/%u/root/file", first.text, serial);
        assert_holds(storage->frozen_fd, path, expected);
    }
    munmap(page, 1);
}

/* After a crash, the daemon's idea of the previous tree may be wrong. */
static void test_a_wrong_previous_tree_is_not_trusted(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    OWNED_FD other_fd = start(storage, second);
    put_file(fd, "root/file", 0644, "one");
    put_file(other_fd, "root/file", 0644, "two");
    freeze(storage, first, 1, FROZEN_EMPTY);
    freeze(storage, second, 1, FROZEN_EMPTY);

    share(storage, second, 1, first, 2);
    assert_true(freeze(storage, first, 3, 2));
    assert_holds(storage->frozen_fd, "sb-1111111111/3/root/file", "one");

    thaw(storage, first, 2, &fd);
    assert_true(freeze(storage, first, 4, 3));
    assert_true(freeze(storage, first, 5, 99));
    assert_true(freeze(storage, first, 6, FROZEN_EMPTY));
    assert_holds(storage->frozen_fd, "sb-1111111111/6/root/file", "two");
}

static void test_a_leftover_target_is_replaced(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    put_file(fd, "root/old", 0644, "old");
    freeze(storage, first, 1, FROZEN_EMPTY);
    share(storage, first, 1, second, 1);

    assert_int_equal(renameat(fd, "root/old", fd, "root/new"), 0);
    assert_true(freeze(storage, first, 1, FROZEN_EMPTY));
    share(storage, first, 1, second, 1);
    thaw(storage, second, 1, &fd);
    assert_true(exists(fd, "root/new"));
    assert_false(exists(fd, "root/old"));
}

static void test_a_shared_tree_outlives_its_source(void **state)
{
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    OWNED_BUF before = {0};
    OWNED_BUF after = {0};
    put_sample(fd);
    describe_sample(fd, &before);
    freeze(storage, first, 1, FROZEN_EMPTY);
    assert_lists(storage, first.text);

    share(storage, first, 1, second, 7);
    remove_holder(storage, first);
    fixture_reopen(*state);
    storage = storage_or_skip(state);
    assert_lists(storage, second.text);
    assert_false(exists(storage->sandboxes_fd, second.text));
    assert_int_equal(count_trees(storage, first), 0);
    assert_int_equal(count_trees(storage, second), 1);

    share(storage, second, 7, third, 1);
    remove_holder(storage, second);
    thaw(storage, third, 1, &fd);
    describe_sample(fd, &after);
    assert_string_equal(buf_string(&after), buf_string(&before));

    remove_holder(storage, third);
    remove_holder(storage, third);
    assert_lists(storage, "");
}

static void test_a_missing_tree_changes_nothing(void **state)
{
    struct err err;
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    put_file(fd, "root/file", 0644, "kept");
    freeze(storage, first, 1, FROZEN_EMPTY);
    drop(storage, first, 1);
    drop(storage, first, 1);
    drop(storage, second, 1);

    struct frozen_id gone = {first, 1};
    assert_int_equal(storage->backend->thaw(storage, &gone, &err), -1);
    assert_int_equal(err.code, ERR_NOT_FOUND);
    assert_int_equal(storage->backend->share(storage, &gone, &(struct frozen_id){second, 1}, &err),
                     -1);
    assert_int_equal(count_trees(storage, second), 0);
    assert_holds(storage->sandboxes_fd, "sb-1111111111/root/file", "kept");
}

static void test_usage_counts_history_until_it_is_dropped(void **state)
{
    struct err err;
    struct storage *storage = storage_or_skip(state);
    OWNED_FD fd = start(storage, first);
    assert_int_equal(fill(fd, "root/kept", 2), 0);
    assert_int_equal(fill(fd, "root/gone", 4), 0);
    freeze(storage, first, 1, FROZEN_EMPTY);
    assert_int_equal(usage_mb(storage, first), 6);

    assert_int_equal(unlinkat(fd, "root/gone", 0), 0);
    assert_int_equal(fill(fd, "root/new", 1), 0);
    freeze(storage, first, 2, 1);
    assert_int_equal(usage_mb(storage, first), 7);
    uint64_t bytes = 0;
    assert_ok(storage->backend->measure(storage, &first, &bytes, &err), err);
    assert_int_equal(bytes / MIB, 3);

    drop(storage, first, 1);
    assert_int_equal(usage_mb(storage, first), 3);

    assert_int_equal(fill(fd, "root/undone", 4), 0);
    assert_int_equal(usage_mb(storage, first), 7);
    thaw(storage, first, 2, &fd);
    assert_int_equal(usage_mb(storage, first), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_ALL(test_a_thaw_brings_back_all_that_was_frozen),
        ON_ALL(test_writing_to_a_thawed_folder_leaves_the_tree),
        ON_ALL(test_thawing_nothing_gives_an_empty_folder),
        ON_ALL(test_no_change_makes_no_tree),
        ON_ALL(test_empty_layers_can_change_too),
        ON_ALL(test_every_kind_of_change_is_seen),
        ON_ALL(test_a_store_to_a_mapping_is_frozen),
        ON_ALL(test_a_wrong_previous_tree_is_not_trusted),
        ON_ALL(test_a_leftover_target_is_replaced),
        ON_ALL(test_a_shared_tree_outlives_its_source),
        ON_ALL(test_a_missing_tree_changes_nothing),
        ON_ALL(test_usage_counts_history_until_it_is_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
