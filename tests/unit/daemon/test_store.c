#include <fcntl.h>
#include <lmdb.h>
#include <stdio.h>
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
        cmocka_unit_test_setup_teardown(a_later_format_is_refused_and_left, make_folder,
                                        remove_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
