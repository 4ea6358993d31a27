/*
 * Visits a tree in the order of its names, within bounds of depth, memory and time, and collects
 * rows for the reply. It follows no link below the start, so it can't loop. Unless it starts there,
 * it stays out of kernel file systems, and out of .git and node_modules if the glob doesn't name
 * them. What it leaves out is counted in the job's reply.
 */
#pragma once

#include "runtime/init/files/glob.h"
#include "runtime/init/files/job.h"

struct walk;

struct walk_entry {
    int folder_fd;
    const char *name;
    const char *path; /* begins with the request's path, so that other tools take it */
    uint8_t type;     /* DT_REG and so on */
    bool is_start;    /* the request names this, not a folder above it */
};

typedef int walk_visitor(struct walk *walk, const struct walk_entry *entry, struct err *err);

struct walk {
    struct files_job *job;
    const char *verb; /* for errors */
    uint32_t depth;   /* 1 is the folder's own entries */
    walk_visitor *visit;

    /* The rest starts zeroed. */
    struct glob glob;
    struct buf path;
    size_t start_length; /* of the part of `path` that the glob doesn't see */
    size_t name_bytes;   /* held for all folders on the way down */
};

/* Visits each entry that the glob matches; if the job's path is no folder, only that. */
int walk_run(struct walk *walk, const char *glob, struct err *err);

/* Whether a bound has ended the walk. A long visit asks as it goes. */
bool walk_is_over(struct walk *walk);

/* Call after adding rows to the job's data, which was `length_before` long. Undoes an excess. */
bool walk_keep_rows(struct walk *walk, size_t length_before);
