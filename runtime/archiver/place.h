/* Where objects are kept. A `key` may be a path, and is checked before it gets here. */
#pragma once

#include "runtime/archiver/protocol.h"

struct place {
    /* Takes its content from daemon_read(). */
    int (*put)(const char *key, struct err *err);
    /* Gives it to daemon_write(). */
    int (*get)(const char *key, struct err *err);
    int (*delete)(const char *key, struct err *err);
    /* Gives each name to daemon_list(). */
    int (*list)(struct err *err);

    /* As the requests of those names. `names` gives each to daemon_name(). */
    int (*create_note)(const char *path, struct span note, struct buf *out_holder, struct err *err);
    int (*delete_note)(const char *path, struct span only, struct err *err);
    int (*names)(const char *folder, struct err *err);
};

extern const struct place folder_place;
extern const struct place s3_place;

/* main.c */

/* The piece holds until the next call, and is empty only at the end. */
int daemon_read(struct span *out_piece, struct err *err);
int daemon_write(struct span bytes, struct err *err);
/* Leaves out a name that is no key. */
int daemon_list(const char *name, uint64_t size_bytes, int64_t modified_ms, struct err *err);
/* Leaves out one that is no part of a path. */
int daemon_name(struct span name, struct err *err);
/* Waits that long, unless the daemon hangs up. Returns whether it still listens. */
bool daemon_waits(int duration_ms);
