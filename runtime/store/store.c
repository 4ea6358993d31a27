#include "runtime/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <lmdb.h>
#include <pthread.h>
#include <stdio.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/loop/fiber.h"
#include "runtime/store/journal.h"

/* Address space only: the file grows as it is used. */
#define MAP_BYTES (16384 * MIB)
/* Set aside beyond the last page, so that a deletion can be recorded when the disk is full. */
#define HEADROOM_BYTES (4 * MIB)
#define META_TABLE "meta"
#define VERSION_KEY "version"
#define JOURNAL_KEY "journal"
#define JOURNAL_FILE "journal"
/* Long enough for a new sandbox's first command to have the CPUs. */
#define JOURNALED_DELAY_MS 20
#define JOURNALED_RETRY_MS 1000

/* Two have each other's name, which is part of the format. */
static const char *const table_names[STORE_TABLE_COUNT] = {
    [STORE_SANDBOXES] = "sandboxes",     [STORE_REQUESTS] = "requests",
    [STORE_CREDENTIALS] = "credentials", [STORE_HISTORIES] = "histories",
    [STORE_CATALOG] = "catalog",         [STORE_ARCHIVES] = "archives",
    [STORE_FORECASTS] = "images",        [STORE_IMAGES] = "forecasts",
    [STORE_CLUSTER] = "cluster",
};

/* It lives on the stack of the fiber that waits for it, or if it has a number, on the heap. */
struct change {
    struct list link;
    struct journal_entry entry;
    int result;
    struct fiber_queue done;
};

struct store {
    MDB_env *environment;
    MDB_dbi tables[STORE_TABLE_COUNT];
    MDB_dbi meta;

    struct journal journal;
    uint64_t last_journaled;
    uint64_t last_committed; /* of those */
    uv_timer_t timer;
    uint64_t reserved_bytes; /* the writer's */

    pthread_t writer;
    uv_async_t notice;
    pthread_mutex_t mutex; /* for the rest */
    pthread_cond_t work;
    bool writer_ready;
    bool closing;
    bool is_due;
    bool is_failing;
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

static int apply(struct store *store, MDB_txn *transaction, const struct journal_entry *entry)
{
    MDB_dbi table = store->tables[entry->table];
    MDB_val key = value_of(entry->key);
    MDB_val value = value_of(entry->value);
    int result = entry->deletes ? mdb_del(transaction, table, &key, NULL)
                                : mdb_put(transaction, table, &key, &value, 0);
    if (result != 0 && result != MDB_NOTFOUND)
        return result;
    if (entry->number == 0)
        return 0;

    char text[24];
    snprintf(text, sizeof(text), "%" PRIu64, entry->number);
    key = value_of(span_of_string(JOURNAL_KEY));
    value = value_of(span_of_string(text));
    return mdb_put(transaction, store->meta, &key, &value, 0);
}

static void keep_headroom(struct store *store)
{
    MDB_envinfo info;
    MDB_stat status;
    int fd;
    if (mdb_env_info(store->environment, &info) != 0 ||
        mdb_env_stat(store->environment, &status) != 0 ||
        mdb_env_get_fd(store->environment, &fd) != 0)
        return;
    uint64_t used_bytes = (uint64_t)(info.me_last_pgno + 1) * status.ms_psize;
    if (store->reserved_bytes < used_bytes + HEADROOM_BYTES / 2 &&
        fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)(used_bytes + HEADROOM_BYTES)) == 0)
        store->reserved_bytes = used_bytes + HEADROOM_BYTES;
}

static int commit(struct store *store, struct list *batch)
{
    OWNED_TRANSACTION *transaction = NULL;
    int result = mdb_txn_begin(store->environment, NULL, 0, &transaction);
    list_for_each(struct change, change, batch, link)
        result = result ?: apply(store, transaction, &change->entry);
    return result ?: mdb_txn_commit(TAKE(transaction));
}

/* What is in the journal has been promised, so it stays first in line until it is committed. */
static void finish(struct store *store, struct list *batch, int result)
{
    list_for_each(struct change, change, batch, link) {
        change->result = result;
        if (result != 0 && change->entry.number > 0)
            continue;
        list_remove(&change->link);
        list_append(&store->finished, &change->link);
    }
    move_all(batch, &store->pending);
    move_all(&store->pending, batch);
    store->is_failing = result != 0;
    uv_async_send(&store->notice);
}

static void *write_batches(void *context)
{
    struct store *store = context;
    pthread_mutex_lock(&store->mutex);
    store->writer_ready = true;
    pthread_cond_broadcast(&store->work);

    while (!store->closing || store->is_due) {
        if (!store->is_due) {
            pthread_cond_wait(&store->work, &store->mutex);
            continue;
        }

        struct list batch;
        list_init(&batch);
        move_all(&batch, &store->pending);
        store->is_due = false;
        pthread_mutex_unlock(&store->mutex);
        keep_headroom(store);
        int result = commit(store, &batch);
        pthread_mutex_lock(&store->mutex);
        finish(store, &batch, result);
    }
    pthread_mutex_unlock(&store->mutex);
    return NULL;
}

static void wake_writer(struct store *store)
{
    pthread_mutex_lock(&store->mutex);
    store->is_due = !list_is_empty(&store->pending);
    pthread_mutex_unlock(&store->mutex);
    pthread_cond_signal(&store->work);
}

static void on_timer(uv_timer_t *timer)
{
    wake_writer(CONTAINER_OF(timer, struct store, timer));
}

static void on_notice(uv_async_t *notice)
{
    struct store *store = CONTAINER_OF(notice, struct store, notice);
    pthread_mutex_lock(&store->mutex);
    list_for_each(struct change, change, &store->finished, link) {
        list_remove(&change->link);
        if (change->entry.number == 0) {
            fiber_wake_all(&change->done);
            continue;
        }
        store->last_committed = change->entry.number;
        free(change);
    }
    if (store->last_committed == store->last_journaled) {
        journal_rewind(&store->journal);
        uv_timer_stop(&store->timer);
    } else if (store->is_failing) {
        uv_timer_start(&store->timer, on_timer, JOURNALED_RETRY_MS, 0);
    }
    pthread_mutex_unlock(&store->mutex);
}

static int check_version(struct store *store, MDB_txn *transaction, struct err *err)
{
    char text[24];
    snprintf(text, sizeof(text), "%d", STORE_FORMAT_VERSION);
    MDB_val key = value_of(span_of_string(VERSION_KEY));
    MDB_val value = value_of(span_of_string(text));
    int result = mdb_dbi_open(transaction, META_TABLE, MDB_CREATE, &store->meta)
                     ?: mdb_put(transaction, store->meta, &key, &value, MDB_NOOVERWRITE);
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
    if (check_version(store, transaction, err) < 0)
        return -1;

    for (size_t i = 0; result == 0 && i < STORE_TABLE_COUNT; i++)
        result = mdb_dbi_open(transaction, table_names[i], MDB_CREATE, &store->tables[i]);
    if (result != 0 || (result = mdb_txn_commit(TAKE(transaction))) != 0)
        return fail(err, "set up", result);
    return 0;
}

static int replay(struct store *store, struct span content)
{
    OWNED_TRANSACTION *transaction = NULL;
    MDB_val key = value_of(span_of_string(JOURNAL_KEY));
    MDB_val value = {0};
    int result = mdb_txn_begin(store->environment, NULL, 0, &transaction)
                     ?: mdb_get(transaction, store->meta, &key, &value);
    if (result != 0 && result != MDB_NOTFOUND)
        return result;
    char text[24] = "0";
    if (result == 0)
        snprintf(text, sizeof(text), "%.*s", (int)value.mv_size, (const char *)value.mv_data);
    if (text_parse_u64(text, &store->last_committed) < 0)
        return MDB_CORRUPTED;

    for (struct journal_entry entry; journal_next(&content, store->last_committed, &entry);) {
        if ((result = apply(store, transaction, &entry)) != 0)
            return result;
        store->last_committed = entry.number;
    }
    store->last_journaled = store->last_committed;
    return mdb_txn_commit(TAKE(transaction));
}

static int open_journal(struct store *store, const char *path, struct err *err)
{
    OWNED_FD folder_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    store->journal.fd = openat(folder_fd, JOURNAL_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (store->journal.fd < 0)
        return fail(err, "open", errno);

    OWNED_BUF content = {0};
    if (journal_read(&store->journal, &content, err) < 0)
        return -1;
    int result = replay(store, buf_span(&content));
    if (result != 0)
        return fail(err, "recover", result);
    return content.length > 0 ? journal_erase(&store->journal, err) : 0;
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
    uv_timer_init(uv_default_loop(), &store->timer);
    return 0;
}

int store_open(const char *path, struct store **out_store, struct err *err)
{
    OWNED struct store *store = calloc(1, sizeof(*store));
    if (!store || mdb_env_create(&store->environment) != 0)
        return err_no_memory(err);
    store->journal.fd = -1;
    if (open_tables(store, path, err) < 0 || open_journal(store, path, err) < 0 ||
        start_writer(store, err) < 0) {
        fd_close(&store->journal.fd);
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

static void on_timer_closed(uv_handle_t *timer)
{
    uv_close((uv_handle_t *)&CONTAINER_OF(timer, struct store, timer)->notice, on_closed);
}

void store_close(struct store *store)
{
    if (!store)
        return;
    pthread_mutex_lock(&store->mutex);
    store->closing = true;
    store->is_due = !list_is_empty(&store->pending);
    pthread_cond_signal(&store->work);
    pthread_mutex_unlock(&store->mutex);
    pthread_join(store->writer, NULL);

    on_notice(&store->notice);
    list_for_each(struct change, change, &store->pending, link)
        free(change); /* the next start finds it in the journal */
    fd_close(&store->journal.fd);
    mdb_env_close(store->environment);
    uv_close((uv_handle_t *)&store->timer, on_timer_closed);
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

static int submit(struct store *store, struct journal_entry entry, struct err *err)
{
    struct change change = {.entry = entry};
    fiber_queue_init(&change.done);
    pthread_mutex_lock(&store->mutex);
    list_append(&store->pending, &change.link);
    pthread_mutex_unlock(&store->mutex);
    wake_writer(store);

    fiber_wait(&change.done, FIBER_FOREVER);
    return change.result == 0 ? 0 : fail(err, "write", change.result);
}

static struct change *copy_change(const struct journal_entry *entry)
{
    struct change *change = malloc(sizeof(*change) + entry->key.length + entry->value.length);
    if (!change)
        return NULL;
    uint8_t *key = (uint8_t *)(change + 1);
    uint8_t *value = mempcpy(key, entry->key.data, entry->key.length);
    if (!entry->deletes)
        memcpy(value, entry->value.data, entry->value.length);
    *change = (struct change){.entry = *entry};
    change->entry.key.data = key;
    change->entry.value.data = value;
    return change;
}

/* While commits fail, nothing more is promised. */
static int submit_soon(struct store *store, struct journal_entry entry, struct err *err)
{
    OWNED struct change *change = copy_change(&entry);
    if (!change)
        return err_no_memory(err);
    change->entry.number = store->last_journaled + 1;

    pthread_mutex_lock(&store->mutex);
    bool is_journaled = !store->is_failing && journal_append(&store->journal, &change->entry);
    if (is_journaled)
        list_append(&store->pending, &TAKE(change)->link);
    pthread_mutex_unlock(&store->mutex);
    if (!is_journaled)
        return submit(store, entry, err);

    store->last_journaled++;
    if (!uv_is_active((uv_handle_t *)&store->timer))
        uv_timer_start(&store->timer, on_timer, JOURNALED_DELAY_MS, 0);
    return 0;
}

int store_put(struct store *store, enum store_table table, struct span key, struct span value,
              struct err *err)
{
    return submit(store, (struct journal_entry){.table = table, .key = key, .value = value}, err);
}

int store_delete(struct store *store, enum store_table table, struct span key, struct err *err)
{
    return submit(store, (struct journal_entry){.table = table, .key = key, .deletes = true}, err);
}

int store_put_soon(struct store *store, enum store_table table, struct span key, struct span value,
                   struct err *err)
{
    struct journal_entry entry = {.table = table, .key = key, .value = value};
    return submit_soon(store, entry, err);
}

int store_delete_soon(struct store *store, enum store_table table, struct span key, struct err *err)
{
    struct journal_entry entry = {.table = table, .key = key, .deletes = true};
    return submit_soon(store, entry, err);
}
