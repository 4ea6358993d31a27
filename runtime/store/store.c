#include "runtime/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>

#include "runtime/base/fd.h"
#include "runtime/loop/fiber.h"
#include "runtime/store/database.h"

#define JOURNAL_FILE "journal"
/* Long enough for a new sandbox's first command to have the CPUs. */
#define JOURNALED_DELAY_MS 20
#define JOURNALED_RETRY_MS 1000

/* It lives on the stack of the fiber that waits for it, or if it has a number, on the heap. */
struct change {
    struct database_change base;
    int result;
    struct fiber_queue done;
};

struct store {
    struct database database;
    struct journal journal;
    uint64_t last_journaled;
    uint64_t last_committed; /* of those */
    uv_timer_t timer;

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

static void move_all(struct list *to, struct list *from)
{
    list_for_each(struct change, change, from, base.link) {
        list_remove(&change->base.link);
        list_append(to, &change->base.link);
    }
}

/* What is in the journal has been promised, so it stays first in line until it is committed. */
static void finish(struct store *store, struct list *batch, int result)
{
    list_for_each(struct change, change, batch, base.link) {
        change->result = result;
        if (result != 0 && change->base.entry.number > 0)
            continue;
        list_remove(&change->base.link);
        list_append(&store->finished, &change->base.link);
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
        int result = database_commit(&store->database, &batch);
        pthread_mutex_lock(&store->mutex);
        finish(store, &batch, result);
    }
    pthread_mutex_unlock(&store->mutex);
    return NULL;
}

static void on_timer(uv_timer_t *timer)
{
    struct store *store = CONTAINER_OF(timer, struct store, timer);
    pthread_mutex_lock(&store->mutex);
    store->is_due = !list_is_empty(&store->pending);
    pthread_mutex_unlock(&store->mutex);
    pthread_cond_signal(&store->work);
}

static void on_notice(uv_async_t *notice)
{
    struct store *store = CONTAINER_OF(notice, struct store, notice);
    pthread_mutex_lock(&store->mutex);
    list_for_each(struct change, change, &store->finished, base.link) {
        list_remove(&change->base.link);
        if (change->base.entry.number == 0) {
            fiber_wake_all(&change->done);
            continue;
        }
        store->last_committed = change->base.entry.number;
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

static int open_journal(struct store *store, const char *path, struct err *err)
{
    OWNED_FD folder_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    store->journal.fd = openat(folder_fd, JOURNAL_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (store->journal.fd < 0)
        return database_fail(err, "open", errno);

    OWNED_BUF content = {0};
    if (journal_read(&store->journal, &content, err) < 0 ||
        database_replay(&store->database, buf_span(&content), &store->last_committed, err) < 0)
        return -1;
    store->last_journaled = store->last_committed;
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
        return database_fail(err, "start", result);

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
    if (!store)
        return err_no_memory(err);
    store->journal.fd = -1;
    if (database_open(&store->database, path, err) < 0 || open_journal(store, path, err) < 0 ||
        start_writer(store, err) < 0) {
        fd_close(&store->journal.fd);
        database_close(&store->database);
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
    list_for_each(struct change, change, &store->pending, base.link)
        free(change); /* the next start finds it in the journal */
    fd_close(&store->journal.fd);
    database_close(&store->database);
    uv_close((uv_handle_t *)&store->timer, on_timer_closed);
}

int store_get(struct store *store, enum store_table table, struct span key, struct buf *out_value,
              struct err *err)
{
    return database_get(&store->database, table, key, out_value, err);
}

int store_each(struct store *store, enum store_table table, store_visit *visit, void *context,
               struct err *err)
{
    return database_each(&store->database, table, visit, context, err);
}

static int submit(struct store *store, struct journal_entry entry, struct err *err)
{
    struct change change = {.base.entry = entry};
    fiber_queue_init(&change.done);
    pthread_mutex_lock(&store->mutex);
    list_append(&store->pending, &change.base.link);
    store->is_due = true;
    pthread_mutex_unlock(&store->mutex);
    pthread_cond_signal(&store->work);

    fiber_wait(&change.done, FIBER_FOREVER);
    return change.result == 0 ? 0 : database_fail(err, "write", change.result);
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
    *change = (struct change){.base.entry = *entry};
    change->base.entry.key.data = key;
    change->base.entry.value.data = value;
    return change;
}

/* While commits fail, nothing more is promised. */
static int submit_soon(struct store *store, struct journal_entry entry, struct err *err)
{
    OWNED struct change *change = copy_change(&entry);
    if (!change)
        return err_no_memory(err);
    change->base.entry.number = store->last_journaled + 1;

    pthread_mutex_lock(&store->mutex);
    bool is_journaled = !store->is_failing && journal_append(&store->journal, &change->base.entry);
    if (is_journaled)
        list_append(&store->pending, &TAKE(change)->base.link);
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
