#include "runtime/store/store.h"

#include <errno.h>
#include <lmdb.h>
#include <pthread.h>
#include <stdio.h>

#include "runtime/loop/fiber.h"

/* Address space only: the file grows as it is used. */
#define MAP_BYTES (16384 * MIB)
#define META_TABLE "meta"
#define VERSION_KEY "version"

static const char *const table_names[STORE_TABLE_COUNT] = {"sandboxes", "requests",  "credentials",
                                                           "histories", "catalog",   "archives",
                                                           "images",    "forecasts", "cluster"};

/* It lives on the stack of the fiber that waits for it. */
struct change {
    struct list link;
    enum store_table table;
    struct span key;
    const struct span *value; /* NULL deletes */
    int result;
    struct fiber_queue done;
};

struct store {
    MDB_env *environment;
    MDB_dbi tables[STORE_TABLE_COUNT];

    pthread_t writer;
    uv_async_t notice;
    pthread_mutex_t mutex; /* for the rest */
    pthread_cond_t work;
    bool writer_ready;
    bool closing;
    struct list pending;
    struct list finished;
};

static int fail(struct err *err, const char *action, int result)
{
    bool full = result == ENOSPC || result == EDQUOT || result == MDB_MAP_FULL;
    return err_set(err, full ? ERR_LIMIT : ERR_INTERNAL, "%s the state store: %s%s", action,
                   mdb_strerror(result), full ? ". Free some space on the host's disk." : "");
}

static MDB_val value_of(struct span span)
{
    return (MDB_val){span.length, (void *)span.data};
}

static void transaction_abort(MDB_txn **transaction)
{
    if (*transaction)
        mdb_txn_abort(*transaction);
}
#define OWNED_TRANSACTION CLEANUP(transaction_abort) MDB_txn

static void move_all(struct list *to, struct list *from)
{
    list_for_each(struct change, change, from, link) {
        list_remove(&change->link);
        list_append(to, &change->link);
    }
}

static int commit(struct store *store, struct list *batch)
{
    OWNED_TRANSACTION *transaction = NULL;
    int result = mdb_txn_begin(store->environment, NULL, 0, &transaction);
    list_for_each(struct change, change, batch, link) {
        if (result != 0)
            return result;
        MDB_dbi table = store->tables[change->table];
        MDB_val key = value_of(change->key);
        if (change->value) {
            MDB_val value = value_of(*change->value);
            result = mdb_put(transaction, table, &key, &value, 0);
        } else if ((result = mdb_del(transaction, table, &key, NULL)) == MDB_NOTFOUND) {
            result = 0;
        }
    }
    return result ?: mdb_txn_commit(TAKE(transaction));
}

static void *write_batches(void *context)
{
    struct store *store = context;
    pthread_mutex_lock(&store->mutex);
    store->writer_ready = true;
    pthread_cond_broadcast(&store->work);

    while (!store->closing || !list_is_empty(&store->pending)) {
        if (list_is_empty(&store->pending)) {
            pthread_cond_wait(&store->work, &store->mutex);
            continue;
        }

        struct list batch;
        list_init(&batch);
        move_all(&batch, &store->pending);
        pthread_mutex_unlock(&store->mutex);
        int result = commit(store, &batch);
        list_for_each(struct change, change, &batch, link)
            change->result = result;

        pthread_mutex_lock(&store->mutex);
        move_all(&store->finished, &batch);
        uv_async_send(&store->notice);
    }
    pthread_mutex_unlock(&store->mutex);
    return NULL;
}

static void on_notice(uv_async_t *notice)
{
    struct store *store = CONTAINER_OF(notice, struct store, notice);
    pthread_mutex_lock(&store->mutex);
    list_for_each(struct change, change, &store->finished, link) {
        list_remove(&change->link);
        fiber_wake_all(&change->done);
    }
    pthread_mutex_unlock(&store->mutex);
}

static int check_version(MDB_txn *transaction, struct err *err)
{
    char text[24];
    snprintf(text, sizeof(text), "%d", STORE_FORMAT_VERSION);
    MDB_val key = value_of(span_of_string(VERSION_KEY));
    MDB_val value = value_of(span_of_string(text));
    MDB_dbi meta;
    int result = mdb_dbi_open(transaction, META_TABLE, MDB_CREATE, &meta)
                     ?: mdb_put(transaction, meta, &key, &value, MDB_NOOVERWRITE);
    if (result != 0 && result != MDB_KEYEXIST)
        return fail(err, "read", result);

    /* With MDB_KEYEXIST, `value` is the one that was there. */
    if (result == 0 || span_equal(span_of(value.mv_data, value.mv_size), span_of_string(text)))
        return 0;
    return err_set(err, ERR_UNSUPPORTED,
                   "The state has format %.*s, and this Paddock reads format %s. Run the newer "
                   "Paddock that wrote it.",
                   (int)MIN(value.mv_size, 20), (const char *)value.mv_data, text);
}

static int open_tables(struct store *store, const char *path, struct err *err)
{
    /* A reader that was killed would pin old pages for good. */
    int result = mdb_env_set_mapsize(store->environment, MAP_BYTES)
                     ?: mdb_env_set_maxdbs(store->environment, STORE_TABLE_COUNT + 1)
                     ?: mdb_env_open(store->environment, path, MDB_NOTLS, 0600)
                     ?: mdb_reader_check(store->environment, NULL);
    OWNED_TRANSACTION *transaction = NULL;
    if (result != 0 || (result = mdb_txn_begin(store->environment, NULL, 0, &transaction)) != 0)
        return fail(err, "open", result);
    if (check_version(transaction, err) < 0)
        return -1;

    for (size_t i = 0; result == 0 && i < STORE_TABLE_COUNT; i++)
        result = mdb_dbi_open(transaction, table_names[i], MDB_CREATE, &store->tables[i]);
    if (result != 0 || (result = mdb_txn_commit(TAKE(transaction))) != 0)
        return fail(err, "set up", result);
    return 0;
}

/* Returns once the thread is past its start, which takes calls that the daemon then gives up. */
static int start_writer(struct store *store, struct err *err)
{
    pthread_mutex_init(&store->mutex, NULL);
    pthread_cond_init(&store->work, NULL);
    list_init(&store->pending);
    list_init(&store->finished);
    int result = pthread_create(&store->writer, NULL, write_batches, store);
    if (result != 0)
        return fail(err, "start", result);

    pthread_mutex_lock(&store->mutex);
    while (!store->writer_ready)
        pthread_cond_wait(&store->work, &store->mutex);
    pthread_mutex_unlock(&store->mutex);
    uv_async_init(uv_default_loop(), &store->notice, on_notice);
    return 0;
}

int store_open(const char *path, struct store **out_store, struct err *err)
{
    OWNED struct store *store = calloc(1, sizeof(*store));
    if (!store || mdb_env_create(&store->environment) != 0)
        return err_no_memory(err);
    if (open_tables(store, path, err) < 0 || start_writer(store, err) < 0) {
        mdb_env_close(store->environment);
        return -1;
    }
    *out_store = TAKE(store);
    return 0;
}

static void on_closed(uv_handle_t *notice)
{
    free(CONTAINER_OF(notice, struct store, notice));
}

void store_close(struct store *store)
{
    if (!store)
        return;
    pthread_mutex_lock(&store->mutex);
    store->closing = true;
    pthread_cond_signal(&store->work);
    pthread_mutex_unlock(&store->mutex);
    pthread_join(store->writer, NULL);
    mdb_env_close(store->environment);
    uv_close((uv_handle_t *)&store->notice, on_closed);
}

int store_get(struct store *store, enum store_table table, struct span key, struct buf *out_value,
              struct err *err)
{
    OWNED_TRANSACTION *transaction = NULL;
    MDB_val wanted = value_of(key);
    MDB_val value;
    int result = mdb_txn_begin(store->environment, NULL, MDB_RDONLY, &transaction)
                     ?: mdb_get(transaction, store->tables[table], &wanted, &value);
    if (result == MDB_NOTFOUND)
        return err_set(err, ERR_NOT_FOUND, "The state store has no such entry.");
    if (result != 0)
        return fail(err, "read", result);

    buf_append(out_value, value.mv_data, value.mv_size);
    return out_value->failed ? err_no_memory(err) : 0;
}

int store_each(struct store *store, enum store_table table, store_visit *visit, void *context,
               struct err *err)
{
    OWNED_TRANSACTION *transaction = NULL;
    MDB_cursor *cursor;
    int result = mdb_txn_begin(store->environment, NULL, MDB_RDONLY, &transaction)
                     ?: mdb_cursor_open(transaction, store->tables[table], &cursor);
    if (result != 0)
        return fail(err, "read", result);

    MDB_val key, value;
    int visited = 0;
    while (visited == 0 && (result = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) == 0)
        visited = visit(span_of(key.mv_data, key.mv_size), span_of(value.mv_data, value.mv_size),
                        context, err);
    mdb_cursor_close(cursor);
    return result == 0 || result == MDB_NOTFOUND ? visited : fail(err, "read", result);
}

static int submit(struct store *store, struct change *change, struct err *err)
{
    fiber_queue_init(&change->done);
    pthread_mutex_lock(&store->mutex);
    list_append(&store->pending, &change->link);
    pthread_mutex_unlock(&store->mutex);
    pthread_cond_signal(&store->work);

    fiber_wait(&change->done, FIBER_FOREVER);
    return change->result == 0 ? 0 : fail(err, "write", change->result);
}

int store_put(struct store *store, enum store_table table, struct span key, struct span value,
              struct err *err)
{
    return submit(store, &(struct change){.table = table, .key = key, .value = &value}, err);
}

int store_delete(struct store *store, enum store_table table, struct span key, struct err *err)
{
    return submit(store, &(struct change){.table = table, .key = key}, err);
}
