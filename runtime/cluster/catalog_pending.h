/* A change of one folder, which is on record in the shared place until nothing is left of it. */
#pragma once

#include "runtime/cluster/catalog_state.h"

/* Start with `{.view = ...}`. Whatever happens after pending_begin(), end with pending_end(). */
struct pending {
    struct list link;
    struct view *view;
    char name[96];
    json_t *objects;
};

void note_id_new(char out_id[NOTE_ID_SIZE]);

/* `objects`, which it takes, has the names of those that may be of no use at the end. */
int pending_begin(struct pending *pending, json_t *objects, struct err *err);
/*
 * Settles it, or leaves that to changes_recover(). `failure` is NULL if the change is complete, and
 * the view has been read since.
 */
void pending_end(struct pending *pending, const struct err *failure);
