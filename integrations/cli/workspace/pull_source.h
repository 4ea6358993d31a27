/* What the host has at a path, read once so that a pull decides on the same bytes that it sends. */
#pragma once

#include "integrations/cli/workspace/link.h"
#include "integrations/cli/workspace/project.h"

/* Start with `{.fd = -1}`. It can be opened again and again. */
struct source {
    const char *path;
    uint8_t flags;
    uint64_t stamp;
    int64_t mtime_ns;
    struct sync_version version; /* a file has only its kind, until source_hash() */
    int fd;                      /* of a file whose content is not in `content` */
    struct buf content;
};

void source_free(struct source *source);
#define OWNED_SOURCE CLEANUP(source_free) struct source

/*
 * `file` is the project's at `path`, or NULL if it has none. ERR_NOT_FOUND if it has changed its
 * kind since the refresh, or can't be read any more.
 */
int source_open(struct source *source, const struct project *project, const char *path,
                const struct project_file *file, struct err *err);
/* Completes `version`. A file that is short enough for merging is then in `content`. */
int source_hash(struct source *source, struct err *err);

/* A put of it, whose time is now. */
struct link_put source_put(const struct source *source, unsigned effects,
                           const struct sync_version *expected);

static inline uint8_t source_flags_of(const struct project_file *file)
{
    return file && file->is_included ? SYNC_IGNORED : 0;
}
