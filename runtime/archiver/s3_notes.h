/* Conditional writes to a bucket, as `struct place` has them. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

int s3_create_note(const char *path, struct span note, struct buf *out_holder, struct err *err);
int s3_delete_note(const char *path, struct span only, struct err *err);
