/* Where objects are kept. Keys are checked before they get here. */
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
};

extern const struct place folder_place;
extern const struct place s3_place;

/* main.c */

/* The piece holds until the next call, and is empty only at the end. */
int daemon_read(struct span *out_piece, struct err *err);
int daemon_write(struct span bytes, struct err *err);
/* Leaves out a name that is no key. */
int daemon_list(const char *name, uint64_t size_bytes, int64_t modified_ms, struct err *err);
