#include "runtime/store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/text.h"

/* Address space only: the file grows as it is used. */
#define MAP_BYTES (16384 * MIB)
/* Set aside beyond the last page, so that a deletion can be recorded when the disk is full. */
#define HEADROOM_BYTES (4 * MIB)
#define META_TABLE "meta"
#define VERSION_KEY "version"
#define JOURNAL_KEY "journal"

/* Two have each other's name, which is part of the format. */
static const char *const table_names[STORE_TABLE_COUNT] = {
    [STORE_SANDBOXES] = "sandboxes",     [STORE_REQUESTS] = "requests",
    [STORE_CREDENTIALS] = "credentials", [STORE_HISTORIES] = "histories",
    [STORE_CATALOG] = "catalog",         [STORE_ARCHIVES] = "archives",
    [STORE_FORECASTS] = "images",        [STORE_IMAGES] = "forecasts",
    [STORE_CLUSTER] = "cluster",
};

int database_fail(struct err *err, const char *action, int result)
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

static int check_version(struct database *database, MDB_txn *transaction, struct err *err)
{
    char text[24];
    snprintf(text, sizeof(text), "%d", STORE_FORMAT_VERSION);
    MDB_val key = value_of(span_of_string(VERSION_KEY));
    MDB_val value = value_of(span_of_string(text));
    int result = mdb_dbi_open(transaction, META_TABLE, MDB_CREATE, &database->meta)
                     ?: mdb_put(transaction, database->meta, &key, &value, MDB_NOOVERWRITE);
    if (result != 0 && result != MDB_KEYEXIST)
        return database_fail(err, "read", result);

    /* With MDB_KEYEXIST, `value` is the one that was there. */
    if (result == 0 || span_equal(span_of(value.mv_data, value.mv_size), span_of_string(text)))
        return 0;
    return err_set(err, ERR_UNSUPPORTED,
                   "The state has format %.*s, and this Paddock reads format %s. Run the newer "
                   "Paddock that wrote it.",
                   (int)MIN(value.mv_size, 20), (const char *)value.mv_data, text);
}

int database_open(struct database *database, const char *path, struct err *err)
{
    /* A reader that was killed would pin old pages for good. */
    int result = mdb_env_create(&database->environment) ?: mdb_env_set_mapsize(database->environment, MAP_BYTES)
                     ?: mdb_env_set_maxdbs(database->environment, STORE_TABLE_COUNT + 1)
                     ?: mdb_env_open(database->environment, path, MDB_NOTLS, 0600)
                     ?: mdb_reader_check(database->environment, NULL);
    OWNED_TRANSACTION *transaction = NULL;
    if (result != 0 || (result = mdb_txn_begin(database->environment, NULL, 0, &transaction)) != 0)
        return database_fail(err, "open", result);
    if (check_version(database, transaction, err) < 0)
        return -1;

    for (size_t i = 0; result == 0 && i < STORE_TABLE_COUNT; i++)
        result = mdb_dbi_open(transaction, table_names[i], MDB_CREATE, &database->tables[i]);
    if (result != 0 || (result = mdb_txn_commit(TAKE(transaction))) != 0)
        return database_fail(err, "set up", result);
    return 0;
}

void database_close(struct database *database)
{
    if (database->environment)
        mdb_env_close(TAKE(database->environment));
}

static int apply(struct database *database, MDB_txn *transaction, const struct journal_entry *entry)
{
    MDB_dbi table = database->tables[entry->table];
    MDB_val key = value_of(entry->key);
    MDB_val value = value_of(entry->value);
    int result = entry->deletes ? mdb_del(transaction, table, &key, NULL)
                                : mdb_put(transaction, table, &key, &value, 0);
    return result == MDB_NOTFOUND ? 0 : result;
}

static int get_last_journaled(struct database *database, MDB_txn *transaction, uint64_t *out_number)
{
    MDB_val key = value_of(span_of_string(JOURNAL_KEY));
    MDB_val value;
    char text[24] = "0";
    int result = mdb_get(transaction, database->meta, &key, &value);
    if (result == 0)
        snprintf(text, sizeof(text), "%.*s", (int)value.mv_size, (const char *)value.mv_data);
    else if (result != MDB_NOTFOUND)
        return result;
    return text_parse_u64(text, out_number) < 0 ? MDB_CORRUPTED : 0;
}

static int put_last_journaled(struct database *database, MDB_txn *transaction, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRIu64, number);
    MDB_val key = value_of(span_of_string(JOURNAL_KEY));
    MDB_val value = value_of(span_of_string(text));
    return mdb_put(transaction, database->meta, &key, &value, 0);
}

int database_replay(struct database *database, struct span journal, uint64_t *out_last,
                    struct err *err)
{
    OWNED_TRANSACTION *transaction = NULL;
    int result = mdb_txn_begin(database->environment, NULL, 0, &transaction)
                     ?: get_last_journaled(database, transaction, out_last);
    for (struct journal_entry entry; result == 0 && journal_next(&journal, *out_last, &entry);) {
        *out_last = entry.number;
        result = apply(database, transaction, &entry)
                     ?: put_last_journaled(database, transaction, entry.number);
    }
    if (result != 0 || (result = mdb_txn_commit(TAKE(transaction))) != 0)
        return database_fail(err, "recover", result);
    return 0;
}

static void keep_headroom(struct database *database)
{
    MDB_envinfo info;
    MDB_stat status;
    int fd;
    if (mdb_env_info(database->environment, &info) != 0 ||
        mdb_env_stat(database->environment, &status) != 0 ||
        mdb_env_get_fd(database->environment, &fd) != 0)
        return;
    uint64_t used_bytes = (uint64_t)(info.me_last_pgno + 1) * status.ms_psize;
    if (database->reserved_bytes < used_bytes + HEADROOM_BYTES / 2 &&
        fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)(used_bytes + HEADROOM_BYTES)) == 0)
        database->reserved_bytes = used_bytes + HEADROOM_BYTES;
}

int database_commit(struct database *database, struct list *batch)
{
    keep_headroom(database);
    OWNED_TRANSACTION *transaction = NULL;
    uint64_t last = 0;
    int result = mdb_txn_begin(database->environment, NULL, 0, &transaction);
    list_for_each(struct database_change, change, batch, link) {
        result = result ?: apply(database, transaction, &change->entry);
        last = MAX(last, change->entry.number);
    }
    if (result == 0 && last > 0)
        result = put_last_journaled(database, transaction, last);
    return result ?: mdb_txn_commit(TAKE(transaction));
}

int database_get(struct database *database, enum store_table table, struct span key,
                 struct buf *out_value, struct err *err)
{
    OWNED_TRANSACTION *transaction = NULL;
    MDB_val wanted = value_of(key);
    MDB_val value;
    int result = mdb_txn_begin(database->environment, NULL, MDB_RDONLY, &transaction)
                     ?: mdb_get(transaction, database->tables[table], &wanted, &value);
    if (result == MDB_NOTFOUND)
        return err_set(err, ERR_NOT_FOUND, "The state store has no such entry.");
    if (result != 0)
        return database_fail(err, "read", result);

    buf_append(out_value, value.mv_data, value.mv_size);
    return out_value->failed ? err_no_memory(err) : 0;
}

int database_each(struct database *database, enum store_table table, store_visit *visit,
                  void *context, struct err *err)
{
    OWNED_TRANSACTION *transaction = NULL;
    MDB_cursor *cursor;
    int result = mdb_txn_begin(database->environment, NULL, MDB_RDONLY, &transaction)
                     ?: mdb_cursor_open(transaction, database->tables[table], &cursor);
    if (result != 0)
        return database_fail(err, "read", result);

    MDB_val key, value;
    int visited = 0;
    while (visited == 0 && (result = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) == 0)
        visited = visit(span_of(key.mv_data, key.mv_size), span_of(value.mv_data, value.mv_size),
                        context, err);
    mdb_cursor_close(cursor);
    return result == 0 || result == MDB_NOTFOUND ? visited : database_fail(err, "read", result);
}
