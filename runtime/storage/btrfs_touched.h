/* Telling where two frozen trees may differ, at a cost that grows with the difference alone. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/storage/subvolume.h"

/* Before `live` is frozen: notes that it was thawed from `source`. A failure only costs time. */
void touched_note_source(const struct subvolume *live, const struct subvolume *source);

/* As `list_touched` in storage.h. */
int touched_list(const struct subvolume *a, const struct subvolume *b, struct buf *out_inodes,
                 struct err *err);
