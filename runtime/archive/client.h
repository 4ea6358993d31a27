/* The daemon's side of runtime/archiver/protocol.h. These run on fibers, and heed a cancelling. */
#pragma once

#include "runtime/archiver/protocol.h"
#include "runtime/sandbox/runtime.h"

/* Closing ends the program. Accepts NULL. */
struct archiver;
void archiver_close(struct archiver **place);
#define OWNED_ARCHIVER CLEANUP(archiver_close) struct archiver

/* `key` is NULL for a list. The deadline is for the whole request. */
int archiver_open(struct runtime *runtime, enum archiver_packet request,
                  const struct object_key *key, int64_t deadline_ms, struct archiver **out_archiver,
                  struct err *err);

/* The same for a path: see runtime/cluster/shared.h. A put replaces whatever is there. */
int archiver_open_path(struct runtime *runtime, enum archiver_packet request, const char *path,
                       int64_t deadline_ms, struct archiver **out_archiver, struct err *err);

int archiver_write(struct archiver *archiver, struct span bytes, struct err *err);
/* After the last write, where an answer with data follows. */
int archiver_end_input(struct archiver *archiver, struct err *err);
/* After the last write: returns once the object is there. */
int archiver_commit(struct archiver *archiver, struct err *err);

/* The next packet's body, which holds until the next call, and is empty only at the end. */
int archiver_read(struct archiver *archiver, enum archiver_packet wanted, struct span *out_body,
                  struct err *err);
