/*
 * The daemon's lasting state, in LMDB. Reads happen on the loop. One thread does all the writing,
 * and commits together whatever has gathered, so that a slow disk holds up only those that wait.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* Raise it when a record changes in a way that an older daemon would misread, and migrate. */
#define STORE_FORMAT_VERSION 1

enum store_table {
    STORE_SANDBOXES,   /* runtime/sandbox/record.c */
    STORE_REQUESTS,    /* mcp-server/request_keys.c */
    STORE_CREDENTIALS, /* mcp-server/access/credentials.c */
    STORE_HISTORIES,   /* runtime/history/record.c */
    STORE_CATALOG,     /* runtime/catalog/ */
    STORE_ARCHIVES,    /* runtime/archive/objects.c */
    STORE_FORECASTS,   /* runtime/pool/restock.c */
    STORE_IMAGES,      /* runtime/oci/records.c */
    STORE_CLUSTER,     /* runtime/cluster/ledger.c */
    STORE_TABLE_COUNT
};

struct store;

/* `path` is a folder that exists. A store of a later format is refused, and left as it is. */
int store_open(const char *path, struct store **out_store, struct err *err);
/* Finishes the writes that are under way. Accepts NULL. */
void store_close(struct store *store);

/* Appends the value. ERR_NOT_FOUND if there is none. */
int store_get(struct store *store, enum store_table table, struct span key, struct buf *out_value,
              struct err *err);

/* Visits each entry, in the order of the keys. `visit` must not wait. */
typedef int store_visit(struct span key, struct span value, void *context, struct err *err);
int store_each(struct store *store, enum store_table table, store_visit *visit, void *context,
               struct err *err);

/* On a fiber. They take effect in the order of calling, and return once that is on the disk. */
int store_put(struct store *store, enum store_table table, struct span key, struct span value,
              struct err *err);
int store_delete(struct store *store, enum store_table table, struct span key, struct err *err);

/*
 * The same, in the same order, but they return once the change would outlive every process. It is
 * on the disk some milliseconds later, or with the next of those above. Reads don't see it until
 * then.
 */
int store_put_soon(struct store *store, enum store_table table, struct span key, struct span value,
                   struct err *err);
int store_delete_soon(struct store *store, enum store_table table, struct span key,
                      struct err *err);
