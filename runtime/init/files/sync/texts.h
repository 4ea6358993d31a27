/*
 * The content of bases, kept for merging. It lies in numbered packs, and a pack doesn't grow
 * once its job has ended. So where checkpoints copy whole files, a pull costs only what it brings.
 */
#pragma once

#include "runtime/base/fd.h"
#include "runtime/sync/version.h"

struct text_place {
    uint32_t pack; /* 0 if the content is not kept */
    uint64_t offset;
};

/* Start with TEXTS_NONE, and set `state_fd` and `pack`. */
struct texts {
    int state_fd;  /* borrowed */
    uint32_t pack; /* a number that no base refers to */
    int fd;        /* of that one, once it has content */
    uint64_t written_bytes;
    struct buf pending;
};

#define TEXTS_NONE ((struct texts){.state_fd = -1, .fd = -1})
void texts_free(struct texts *texts);

int texts_add(struct texts *texts, struct span content, struct text_place *out_place,
              struct err *err);
int texts_flush(struct texts *texts, struct err *err);
/* Appends the content. ERR_NOT_FOUND if it is gone, or is not that version's. */
int texts_read(struct texts *texts, struct text_place place, const struct sync_version *version,
               struct buf *out, struct err *err);
/* The one change to a pack: for a copy of another sandbox's, which must not know that content. */
int texts_erase(struct texts *texts, struct text_place place, uint64_t size, struct err *err);

struct pack_use {
    uint32_t pack;
    uint64_t used_bytes;
};

/* Whether so little of it is used that the rest should move to the present pack. */
bool texts_is_wasteful(const struct texts *texts, const struct pack_use *use);
/* Removes every pack that isn't among these, which are in the order of their numbers. */
void texts_sweep(const struct texts *texts, const struct pack_use *uses, size_t count);
