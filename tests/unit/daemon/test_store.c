#include <fcntl.h>
#include <lmdb.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/store/store.h"
#include "tests/unit/daemon/fibers.h"

#define WRITERS 26

static char folder[64];
static struct store *store;
static int started, finished, failures;

static int make_folder(void **state UNUSED)
{
    snprintf(folder, sizeof(folder), "/tmp/paddock-store-XXXXXX");
    return mkdtemp(folder) ? 0 : -1;
}

static int remove_folder(void **state UNUSED)
{
    OWNED_FD fd = open(folder, O_DIRECTORY | O_CLOEXEC);
    unlinkat(fd, "data.mdb", 0);
    unlinkat(fd, "lock.mdb", 0);
    unlinkat(fd, "journal", 0);
    settle_loop();
    return rmdir(folder);
}

/* Each writes its own letter, and the shared key. Every other one then deletes its letter. */
static void write_main(void *context UNUSED)
{
    int number = started++;
    char letter = (char)('a' + number);
    struct span key = span_of(&letter, 1);
    struct err err;
    failures += store_put(store, STORE_REQUESTS, span_of_string("last"), key, &err) < 0;
    failures += store_put(store, STORE_SANDBOXES, key, key, &err) < 0;
    if (number % 2 == 1)
        failures += store_delete(store, STORE_SANDBOXES, key, &err) < 0;
    if (++finished == WRITERS)
        fiber_stop_loop();
}

static int collect(struct span key UNUSED, struct span value, void *seen, struct err *err UNUSED)
{
    buf_append_span(seen, value);
    return 0;
}

static void writes_keep_their_order_and_last(void **state UNUSED)
{
    struct err err;
    assert_ok(store_open(folder, &store, &err), err);
    for (int i = 0; i < WRITERS; i++)
        start(write_main, NULL);
    fiber_run_loop();
    store_close(store);
    assert_int_equal(failures, 0);

    OWNED_BUF seen = {0};
    assert_ok(store_open(folder, &store, &err), err);
    assert_ok(store_each(store, STORE_SANDBOXES, collect, &seen, &err), err);
    assert_ok(store_get(store, STORE_REQUESTS, span_of_string("last"), &seen, &err), err);
    assert_string_equal(buf_string(&seen), "acegikmoqsuwyz");
    assert_int_equal(store_get(store, STORE_SANDBOXES, span_of_string("b"), &seen, &err), -1);
    assert_int_equal(err.code, ERR_NOT_FOUND);
    store_close(store);
}

static int put(const char *key, const char *value)
{
    struct err err;
    return store_put(store, STORE_SANDBOXES, span_of_string(key), span_of_string(value), &err);
}

static int put_soon(const char *key, const char *value)
{
    struct err err;
    return store_put_soon(store, STORE_SANDBOXES, span_of_string(key), span_of_string(value), &err);
}

/* `work` ends with _exit(), so the store is never closed. */
static void run_and_die(fiber_main *work)
{
    pid_t child = fork();
    if (child == 0) {
        struct err err;
        if (uv_loop_fork(uv_default_loop()) == 0 && store_open(folder, &store, &err) == 0 &&
            fiber_start(work, NULL, NULL, &err) == 0)
            fiber_run_loop();
        _exit(1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void assert_values(const char *expected)
{
    OWNED_BUF seen = {0};
    struct err err;
    assert_ok(store_open(folder, &store, &err), err);
    assert_ok(store_each(store, STORE_SANDBOXES, collect, &seen, &err), err);
    store_close(store);
    settle_loop();
    assert_string_equal(buf_string(&seen), expected);
}

static void promise_main(void *context UNUSED)
{
    struct err err;
    _exit(put("a", "1") || put_soon("b", "2") || put_soon("c", "3") || put_soon("b", "4") ||
          store_delete_soon(store, STORE_SANDBOXES, span_of_string("a"), &err));
}

static void what_was_promised_outlives_the_process(void **state UNUSED)
{
    run_and_die(promise_main);
    assert_values("43");
    assert_values("43");
}

static void overwrite_main(void *context UNUSED)
{
    _exit(put_soon("a", "1") || put_soon("b", "2") || put_soon("c", "3") || put("b", "4") ||
          put("c", "5") || put_soon("d", "6"));
}

static void an_old_entry_never_undoes_a_later_change(void **state UNUSED)
{
    run_and_die(overwrite_main);
    assert_values("1456");
}

static void a_damaged_journal_gives_what_came_before_the_damage(void **state UNUSED)
{
    static const char *const before_entry[] = {"1", "12", "123", "143"};
    const off_t entry_bytes = 32;
    for (off_t at = 0; at < 4 * entry_bytes - 1; at += 5) {
        run_and_die(promise_main);
        OWNED_FD folder_fd = open(folder, O_DIRECTORY | O_CLOEXEC);
        OWNED_FD fd = openat(folder_fd, "journal", O_RDWR | O_CLOEXEC);
        uint8_t byte = 0;
        assert_int_equal(pread(fd, &byte, 1, at), 1);
        byte ^= 0x10;
        assert_int_equal(at % 2 ? ftruncate(fd, at) : pwrite(fd, &byte, 1, at) - 1, 0);
        assert_values(before_entry[at / entry_bytes]);
        assert_int_equal(remove_folder(NULL) ?: make_folder(NULL), 0);
    }
}

static int limit_files(rlim_t bytes)
{
    return setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY});
}

/* The journal has room, and LMDB has none. */
static void refused_main(void *context UNUSED)
{
    signal(SIGXFSZ, SIG_IGN);
    _exit(limit_files(1024) || put_soon("a", "1") || !put("b", "2") || !put_soon("c", "3") ||
          limit_files(RLIM_INFINITY) || put("d", "4"));
}

static void a_promise_is_kept_through_failed_commits(void **state UNUSED)
{
    run_and_die(refused_main);
    OWNED_FD folder_fd = open(folder, O_DIRECTORY | O_CLOEXEC);
    assert_int_equal(unlinkat(folder_fd, "journal", 0), 0);
    assert_values("14");
}

static void idle_main(void *context UNUSED)
{
    OWNED_BUF value = {0};
    struct err err;
    int result = put_soon("a", "1");
    while (result == 0 && store_get(store, STORE_SANDBOXES, span_of_string("a"), &value, &err) < 0)
        fiber_sleep(5);
    _exit(result);
}

static void a_promise_is_committed_with_no_other_change(void **state UNUSED)
{
    run_and_die(idle_main);
}

static void a_later_format_is_refused_and_left(void **state UNUSED)
{
    MDB_env *environment = NULL;
    MDB_txn *transaction = NULL;
    MDB_dbi meta = 0;
    char key[] = "version", value[] = "2";
    assert_int_equal(mdb_env_create(&environment) ?: mdb_env_set_maxdbs(environment, 1)
                         ?: mdb_env_open(environment, folder, 0, 0600)
                         ?: mdb_txn_begin(environment, NULL, 0, &transaction)
                         ?: mdb_dbi_open(transaction, "meta", MDB_CREATE, &meta)
                         ?: mdb_put(transaction, meta, &(MDB_val){7, key}, &(MDB_val){1, value}, 0)
                         ?: mdb_txn_commit(transaction), 0);
    mdb_env_close(environment);

    for (int attempt = 0; attempt < 2; attempt++) {
        struct err err;
        assert_int_equal(store_open(folder, &store, &err), -1);
        assert_contains(err.message, "The state has format 2");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(writes_keep_their_order_and_last, make_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(what_was_promised_outlives_the_process, make_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(an_old_entry_never_undoes_a_later_change, make_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(a_damaged_journal_gives_what_came_before_the_damage,
                                        make_folder, remove_folder),
        cmocka_unit_test_setup_teardown(a_promise_is_kept_through_failed_commits, make_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(a_promise_is_committed_with_no_other_change, make_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(a_later_format_is_refused_and_left, make_folder,
                                        remove_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
