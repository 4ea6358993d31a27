/* A secret's value, from stdin. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* All of stdin less one final newline, or on a terminal one line, which is not shown. */
int secret_input_read(const char *name, struct buf *out_value, struct err *err);
