/* The choice of layout, and the life of a plain folder. */
#include "runtime/storage/storage.h"
#include "tests/unit/storage/scratch.h"

static struct storage *open_rootless(const struct scratch *scratch, enum storage_kind kind)
{
    struct err err;
    struct storage *storage = NULL;
    struct storage_options options = {.kind = kind, .path = scratch->path, .rootless = true};
    assert_ok(storage_open(&options, &storage, &err), err);
    return storage;
}

static void assert_refused(const struct scratch *scratch, enum storage_kind kind, bool rootless,
                           enum err_code code, const char *words)
{
    struct err err;
    struct storage *storage = NULL;
    struct storage_options options = {.kind = kind, .path = scratch->path, .rootless = rootless};
    assert_int_equal(storage_open(&options, &storage, &err), -1);
    assert_null(storage);
    assert_int_equal(err.code, code);
    assert_contains(err.message, words);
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

static void test_a_folder_lasts_from_create_to_remove(void **state)
{
    struct err err;
    struct sandbox_id id = {"sb-0123456789"};
    struct storage *storage = open_rootless(*state, STORAGE_FOLDERS);
    assert_false(storage->backend->enforces_limit);
    assert_string_equal(storage->fallback_reason, "");

    assert_ok(storage->backend->create(storage, &id, &err), err);
    assert_int_equal(status_of(storage->sandboxes_fd, id.text).st_mode, S_IFDIR | 0700);
    put_file(storage->sandboxes_fd, "sb-0123456789/upper/file", 0644, "kept");
    put_folder(storage->sandboxes_fd, "lost+found", 0700);
    assert_ok(storage_flush(storage, &err), err);
    storage_free(storage);

    storage = open_rootless(*state, STORAGE_AUTO);
    assert_lists(storage, id.text);
    assert_ok(storage->backend->create(storage, &id, &err), err);
    OWNED_FD by_path_fd = open(storage->sandboxes_path, O_PATH | O_CLOEXEC);
    assert_true(exists(by_path_fd, "sb-0123456789/upper/file"));

    uint64_t bytes = 0;
    assert_ok(storage->backend->usage(storage, &id, &bytes, &err), err);
    assert_in_range(bytes, 1, MIB);

    assert_ok(storage->backend->remove(storage, &id, &err), err);
    assert_ok(storage->backend->remove(storage, &id, &err), err);
    assert_lists(storage, "");
    assert_int_equal(storage->backend->usage(storage, &id, &bytes, &err), -1);
    assert_int_equal(err.code, ERR_NOT_FOUND);
    storage_free(storage);
}

static void test_folders_may_take_what_the_disk_has(void **state)
{
    struct err err;
    struct storage_space space = {0};
    struct storage *storage = open_rootless(*state, STORAGE_FOLDERS);
    assert_ok(storage_space(storage, &space, &err), err);
    assert_in_range(space.pool_free_bytes, 1, space.host_free_bytes);
    storage_free(storage);
}

static void test_auto_says_at_every_start_why_it_fell_back(void **state)
{
    for (int start = 0; start < 2; start++) {
        struct storage *storage = open_rootless(*state, STORAGE_AUTO);
        assert_int_equal(storage->backend->kind, STORAGE_FOLDERS);
        assert_contains(storage->fallback_reason, "sudo paddock setup");
        put_folder(storage->sandboxes_fd, "sb-0123456789", 0700);
        storage_free(storage);
    }
}

static void test_btrfs_by_name_never_falls_back(void **state)
{
    const struct scratch *scratch = *state;
    assert_refused(scratch, STORAGE_BTRFS, true, ERR_UNSUPPORTED, "rootless");
    assert_false(exists(scratch->fd, "format"));
}

static void test_the_kind_is_fixed_while_it_holds_sandboxes(void **state)
{
    const struct scratch *scratch = *state;
    storage_free(open_rootless(scratch, STORAGE_FOLDERS));
    put_folder(scratch->fd, "sandboxes/sb-0123456789", 0700);

    assert_refused(scratch, STORAGE_BTRFS, false, ERR_CONFLICT, "holds sandboxes in folders");
    assert_false(exists(scratch->fd, "pool.img"));
    assert_true(exists(scratch->fd, "sandboxes/sb-0123456789"));
}

static void test_auto_never_passes_over_a_pool(void **state)
{
    const struct scratch *scratch = *state;
    put_file(scratch->fd, "pool.img", 0600, "");
    assert_refused(scratch, STORAGE_AUTO, true, ERR_UNSUPPORTED, "needs root");

    put_file(scratch->fd, "format", 0600, "version 1\nlayout 3\n");
    assert_int_equal(unlinkat(scratch->fd, "pool.img", 0), 0);
    assert_refused(scratch, STORAGE_AUTO, false, ERR_NOT_FOUND, "pool.img is missing");
    assert_false(exists(scratch->fd, "sandboxes"));
}

static void test_a_newer_or_damaged_format_is_refused(void **state)
{
    const struct scratch *scratch = *state;
    put_file(scratch->fd, "format", 0600, "version 2\nlayout 1\n");
    assert_refused(scratch, STORAGE_AUTO, true, ERR_UNSUPPORTED, "storage format 2");
    put_file(scratch->fd, "format", 0600, "version 1\nlayout 9\n");
    assert_refused(scratch, STORAGE_AUTO, true, ERR_INTERNAL, "damaged");
    assert_false(exists(scratch->fd, "sandboxes"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(test_a_folder_lasts_from_create_to_remove),
        SCRATCH_TEST(test_folders_may_take_what_the_disk_has),
        SCRATCH_TEST(test_auto_says_at_every_start_why_it_fell_back),
        SCRATCH_TEST(test_btrfs_by_name_never_falls_back),
        SCRATCH_TEST(test_the_kind_is_fixed_while_it_holds_sandboxes),
        SCRATCH_TEST(test_auto_never_passes_over_a_pool),
        SCRATCH_TEST(test_a_newer_or_damaged_format_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
