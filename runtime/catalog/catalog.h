/* What an owner keeps beside sandboxes: snapshots and volumes. These run on fibers. */
#pragma once

#include "runtime/history/history.h"

/* `name` is NAME for its latest version, or NAME:VERSION. */
int catalog_pin_snapshot(struct runtime *runtime, const char *owner, const char *name,
                         struct pin *out_pin, struct err *err);
