/* What one view has under one name. Reading it follows no link, and opens no FIFO. */
#pragma once

#include <sys/stat.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"
#include "runtime/layers/change.h"

/* An attribute that is the host's doing, and not the sandbox's. */
#define ENTRY_LABEL_NAME "security.selinux"

struct entry {
    int folder_fd; /* borrowed */
    const char *name;
    struct stat info; /* all zero if nothing is there */
};

static inline bool entry_exists(const struct entry *entry)
{
    return entry->info.st_mode != 0;
}

/* A file, or a symlink, whose content is its target. */
static inline bool entry_has_content(const struct entry *entry)
{
    return S_ISREG(entry->info.st_mode) || S_ISLNK(entry->info.st_mode);
}

static inline uint64_t entry_size(const struct entry *entry)
{
    return entry_has_content(entry) ? (uint64_t)entry->info.st_size : 0;
}

/* A `folder_fd` of -1 is a folder that has nothing. */
int entry_find(int folder_fd, const char *name, struct entry *out, struct err *err);
enum change_type entry_type(const struct entry *entry);
/* A file or a folder, for reading. Returns -1 with errno set. */
int entry_open(const struct entry *entry);

/* Passes its content on in pieces. What has none is empty. */
typedef int entry_sink(void *context, struct span piece, struct err *err);
int entry_read(const struct entry *entry, entry_sink *sink, void *context, struct err *err);
int entry_load(const struct entry *entry, struct buf *out, struct err *err);
/* Of two that have the same type. */
int entry_compare_content(const struct entry *a, const struct entry *b, bool *out_same,
                          struct err *err);

/* Appends its type, mode, owner and extended attributes. Equal ones give equal bytes. */
int entry_put_attributes(const struct entry *entry, struct buf *out, struct err *err);
