/* The store's tables in LMDB. Any thread may read, and one at a time may commit. */
#pragma once

#include <lmdb.h>

#include "runtime/base/list.h"
#include "runtime/store/journal.h"

struct database {
    MDB_env *environment;
    MDB_dbi tables[STORE_TABLE_COUNT];
    MDB_dbi meta;
    uint64_t reserved_bytes;
};

/* One of a batch. The entry's number is 0 unless it is in the journal. */
struct database_change {
    struct list link;
    struct journal_entry entry;
};

/* It needs closing even if this fails. */
int database_open(struct database *database, const char *path, struct err *err);
void database_close(struct database *database);

/* Applies the entries of a journal that it lacks. `out_last` is the number that it then has. */
int database_replay(struct database *database, struct span journal, uint64_t *out_last,
                    struct err *err);
/* All or none. Returns 0, or what database_fail() explains. */
int database_commit(struct database *database, struct list *batch);
/* `result` is an errno, or one of LMDB's. */
int database_fail(struct err *err, const char *action, int result);

int database_get(struct database *database, enum store_table table, struct span key,
                 struct buf *out_value, struct err *err);
int database_each(struct database *database, enum store_table table, store_visit *visit,
                  void *context, struct err *err);
