/*
 * What differs between two frozen trees, as a paddock-layers reports it.
 *
 * That program reads hostile files, so its answers are checked and bounded here, and are worth no
 * more than what a sandbox says of itself. Only a few run at once: a call waits for its turn.
 * These run on fibers. The caller keeps both trees pinned until they return.
 */
#pragma once

#include "runtime/layers/change.h"
#include "runtime/sandbox/runtime.h"

struct layers_options {
    const char *path;   /* absolute: only this, and what is below it. NULL for everything */
    size_t max_changes; /* how many to list, at most LAYERS_LIST_MAX */
    bool hashes;        /* of the listed files and symlinks that were added or modified */
    bool digest;
};

/* Start with a zeroed one. */
struct layers_changes {
    /* The first ones, by path, where '/' sorts before any other byte. Long paths may leave fewer
     * than were asked for. */
    struct change *items;
    size_t count;
    uint64_t total;
    /* Over all the changes, listed or not: paths, kinds, types, modes, owners, extended attributes
     * and contents, but no times. */
    uint8_t digest[CHANGE_HASH_BYTES];
};

void layers_changes_free(struct layers_changes *changes);
#define OWNED_CHANGES CLEANUP(layers_changes_free) struct layers_changes

/* Either serial may be FROZEN_EMPTY. One tree given twice has no changes, and starts nothing. */
int layers_changes(struct runtime *runtime, const struct frozen_id *before,
                   const struct frozen_id *after, const struct image_id *image,
                   const struct layers_options *options, struct layers_changes *out,
                   struct err *err);
