/*
 * The record of one apply: its steps in order, and all that they replace. It is one file, which is
 * whole on disk before the first step is taken. After that only its marks change.
 *
 *   header  "paddock-apply", u8 format, u8 is_open, u64 where the index starts
 *   content of the files and links that go
 *   index   string sandbox, u64 id, and then the steps up to the end
 */
#pragma once

#include "integrations/cli/workspace/apply_swap.h"

enum record_flag {
    RECORD_VOID = 1 << 0,   /* it wasn't taken, or has been undone */
    RECORD_FORCED = 1 << 1, /* the sandbox never had `from` */
    RECORD_PARENT = 1 << 2, /* a folder that only comes or goes with its files */
};

struct record_step {
    const char *path;
    struct sync_version from;
    struct sync_version to;
    uint32_t mode; /* of `from` */
    uint8_t flags;
    uint64_t content_offset;
    uint64_t flags_offset;
};

/* Start with `{.fd = -1}`. */
struct record {
    int fd;
    bool is_open; /* an apply or an undo is under way, or was cut short */
    const char *sandbox;
    uint64_t id;
    struct record_step *steps;
    size_t count;
    struct buf index; /* which the strings point into */
};

void record_close(struct record *record);
#define OWNED_RECORD CLEANUP(record_close) struct record

/* Writing, to the empty file in `fd`. The steps can be used once it is sealed, which opens it. */

int record_begin(struct record *record, const char *sandbox, struct err *err);
/* Keeps what is at the step's path. ERR_CONFLICT if that is not `from`. A failure adds nothing. */
int record_add(struct record *record, int root_fd, const struct record_step *step, struct err *err);
int record_seal(struct record *record, struct err *err);

/* Reads the file in `fd`. ERR_UNSUPPORTED for a later format, ERR_INVALID_ARGUMENT for damage. */
int record_load(struct record *record, struct err *err);

struct swap record_swap(const struct record *record, const struct record_step *step);
struct swap record_swap_back(const struct record *record, const struct record_step *step);
/* Makes `fd` hold just the content of `from`, which is checked. */
int record_extract(const struct record *record, const struct record_step *step, int fd,
                   struct err *err);

void record_void(struct record *record, struct record_step *step);
int record_set_open(struct record *record, bool is_open, struct err *err);
/* Whether there is nothing in it to undo. */
bool record_is_void(const struct record *record);
