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
    const char *except; /* absolute, with no slash at its end: leave this out. May be NULL */
    size_t max_changes; /* how many to list, at most LAYERS_LIST_MAX */
    bool hashes;        /* of the listed files and symlinks that were added or modified */
    bool digest;
    uint64_t
        hash_max_bytes; /* a file that would take the sum beyond this gets no hash. 0: no bound */
};

/* Start with a zeroed one. */
struct layers_changes {
    /* The first ones, by path, where '/' sorts before any other byte. Long paths may leave fewer
     * than were asked for. */
    struct change *items;
    size_t count;
    uint64_t total;
    bool is_partial; /* some listed folders lie too deep to be entered */
    /* Over all the changes, listed or not: paths, kinds, types, modes, owners, extended attributes
     * and contents, but no times. All zero if there are none. */
    uint8_t digest[CHANGE_HASH_BYTES];
    bool has_digest; /* it was asked for, and all could be read */
};

void layers_changes_free(struct layers_changes *changes);
#define OWNED_CHANGES CLEANUP(layers_changes_free) struct layers_changes

/* Either serial may be FROZEN_EMPTY. One tree given twice has no changes, and starts nothing. */
int layers_changes(struct runtime *runtime, const struct frozen_id *before,
                   const struct frozen_id *after, const struct image_id *image,
                   const struct layers_options *options, struct layers_changes *out,
                   struct err *err);

/* Paths are as path_clean() leaves them. */
struct layers_patch_options {
    const char *path;
    const char *base; /* what its names are relative to: `path`, or a folder above it */
    bool is_whole;    /* for a download: it holds binary files, which are otherwise only named */
};

/* A patch in git's format, as it is being written. Closing it ends the program. Accepts NULL. */
struct layers_reader;
void layers_reader_close(struct layers_reader **place);
#define OWNED_READER CLEANUP(layers_reader_close) struct layers_reader

int layers_patch_open(struct runtime *runtime, const struct frozen_id *before,
                      const struct frozen_id *after, const struct image_id *image,
                      const struct layers_patch_options *options, struct layers_reader **out_reader,
                      struct err *err);
/* The piece holds until the next call, and is empty only at the end. */
int layers_patch_read(struct layers_reader *reader, int64_t deadline_ms, struct span *out_piece,
                      struct err *err);
