/*
 * A file {"version": 1, LIST: [entries]} that holds credentials. An error names the line, and
 * quotes nothing that is in the file.
 */
#pragma once

#include "runtime/json/json.h"

struct entries_file {
    const char *path; /* borrowed */
    struct buf text;
    json_t *entries; /* each has passed the schema */
};

/* `list` is such as "tokens", which also names its schema. Free `file` after a failure too. */
int entries_file_read(struct entries_file *file, const char *path, const char *list,
                      struct err *err);
void entries_file_free(struct entries_file *file);
#define OWNED_ENTRIES_FILE CLEANUP(entries_file_free) struct entries_file

/* Puts the path and the line in front: that of `key` in an entry, or with NULL the entry's own. */
int entries_file_blame(const struct entries_file *file, size_t index, const char *key,
                       struct err *err);
