/* Inside this folder: the pool and its shelves. */
#pragma once

#include "runtime/pool/pool.h"
#include "runtime/pool/schedule.h"

#define SHELVES_MAX 256

/* One kind of sandbox. */
struct shelf {
    struct list link;
    struct runtime *runtime;
    struct catalog_entry *template; /* held; or NULL */
    json_t *machine;
    struct limits limits;
    struct stock stock;
    struct list ready; /* of sandboxes, oldest first, as is the next */
    struct list building;
    char *failure;    /* of the latest build */
    int64_t asked_ms; /* on the monotonic clock, as is the next */
    int64_t filled_ms;
    bool is_second; /* its template was built under the other isolation, and has a shelf for that */
    bool has_lapsed; /* a ready one has failed, and none has proved sound since */
    bool is_unsaved; /* its forecast */
    bool is_retired; /* it is out of the pool, and goes with its last build */
};

struct pool {
    struct shelf *spares;
    struct list shelves; /* all others */
    size_t shelf_count;
    struct fiber_queue changed;
    int64_t claimed_ms;
    uint64_t warm_claims;
    uint64_t cold_claims;
};

/* shelf.c */

/* NULL if memory ran out. */
struct shelf *shelf_new(struct runtime *runtime, struct catalog_entry *template, json_t *machine,
                        const struct limits *limits, struct forecast *forecast);
/* Discards its sandboxes, and frees it. */
void shelf_retire(struct shelf *shelf);

/* Begins to make one more. */
void shelf_build(struct shelf *shelf);
/* The oldest that is fit for use, or NULL. */
struct sandbox *shelf_take(struct shelf *shelf);
void shelf_evict(struct shelf *shelf);
void shelf_drop_unfit(struct shelf *shelf);
/* Also ends its builds. */
void shelf_clear(struct shelf *shelf);

/* restock.c */

int restock_start(struct runtime *runtime, struct err *err);
/* A new one, with what is recorded of the template's name. NULL if memory ran out. */
struct forecast *restock_load_forecast(struct runtime *runtime, const char *name);
/* On a fiber. */
void restock_save_forecasts(struct runtime *runtime);
