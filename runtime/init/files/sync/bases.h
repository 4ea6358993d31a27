/*
 * The table of bases, in SYNC_STATE_FOLDER. Commands can change or delete that like any other. A
 * table that is gone or damaged counts as empty: then all that differs from the host's files is in
 * conflict, and nothing is lost.
 */
#pragma once

#include "runtime/init/files/sync/texts.h"
#include "runtime/sync/protocol.h"

struct base {
    struct sync_entry entry;
    uint64_t own_stamp; /* of the sandbox's file when that was the base; 0 if unknown */
    struct text_place base_text;
    struct text_place theirs_text;
    bool is_seen; /* by a walk */
};

/* Start with BASES_NONE. */
struct bases {
    int state_fd;
    struct texts texts;
    struct buf excludes;
    bool is_changed; /* since it was loaded or saved. Whoever changes a base sets this. */

    struct base **items; /* also those that have ended */
    size_t count;
    size_t loaded_count; /* these come first, in order */
    void *added;         /* a search tree of the others */
    struct base *loaded; /* their memory */
    struct buf file;     /* and that of their paths */
    size_t capacity;
};

#define BASES_NONE ((struct bases){.state_fd = -1, .texts = TEXTS_NONE})
void bases_free(struct bases *bases);

/* `folder` is made if `to_change`. */
int bases_load(struct bases *bases, const char *folder, bool to_change, struct err *err);
/* All or nothing. */
int bases_save(struct bases *bases, struct err *err);

static inline bool base_has_ended(const struct base *base)
{
    return base->entry.base.kind == SYNC_NONE && !base->entry.has_conflict;
}

/* NULL if there is none, or it has ended. */
struct base *bases_find(const struct bases *bases, const char *path);
/* One that has ended, if there is none. */
int bases_get(struct bases *bases, const char *path, struct base **out_base, struct err *err);
/* Appends pointers to those that haven't ended, in the order of their paths. */
int bases_list(const struct bases *bases, struct buf *out_pointers, struct err *err);
