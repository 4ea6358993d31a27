/* Memory images' files, as the daemon asks the launcher for them. These run on fibers. */
#pragma once

#include "runtime/sandbox/runtime.h"

/* One that is never used again. `kind` is only for the operator's eyes. */
struct memory_name memory_name_new(const char *kind);

/* Empty, and to be written. */
int memory_file_make(struct runtime *runtime, const struct memory_name *name, int *out_fd,
                     struct err *err);
/* Only to be read. `err->errnum` is ENOENT if there is none. */
int memory_file_open(struct runtime *runtime, const struct memory_name *name, int *out_fd,
                     struct err *err);
/* In place of any that has the new name. That lasts through a crash of the host. */
int memory_file_rename(struct runtime *runtime, const struct memory_name *name,
                       const struct memory_name *new_name, struct err *err);
/*
 * Close its descriptors first, or freeing its blocks falls to the loop. A failure is logged, and
 * left to the next daemon.
 */
void memory_file_remove(struct runtime *runtime, const struct memory_name *name);
/* The same in the background, for a name that won't be used again. It doesn't wait. */
void memory_file_discard(struct runtime *runtime, const struct memory_name *name);
/* Appends rows of struct memory_file. */
int memory_files_list(struct runtime *runtime, struct buf *out_files, struct err *err);
