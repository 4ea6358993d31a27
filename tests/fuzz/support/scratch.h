/* For parsers that read files. */
#pragma once

#include "runtime/base/buf.h"

/*
 * Makes an empty folder the working folder, and removes the last one. So give such a fuzzer its
 * corpus by an absolute path.
 */
void scratch_enter(void);
/* Writes a file below that. */
void scratch_write(const char *path, struct span content);
/* A file, or a folder with all that is in it. */
void scratch_remove_at(int folder_fd, const char *name);
/* A file in memory, to be read from its start. */
int scratch_fd_of(struct span content);
