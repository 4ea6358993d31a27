/*
 * Frozen trees, as the daemon asks the launcher for them. runtime/storage/storage.h says what each
 * call does. These run on fibers.
 */
#pragma once

#include "runtime/sandbox/runtime.h"

/* `previous` is a serial of the same holder. */
int frozen_make(struct runtime *runtime, const struct frozen_id *target, uint32_t previous,
                bool *out_made, struct err *err);
int frozen_share(struct runtime *runtime, const struct frozen_id *source,
                 const struct frozen_id *target, struct err *err);
/* Into its own holder, whose instance is killed if there is one. */
int frozen_thaw(struct runtime *runtime, const struct frozen_id *source, struct err *err);
int frozen_drop(struct runtime *runtime, const struct frozen_id *tree, struct err *err);
int frozen_reclaim(struct runtime *runtime, const struct sandbox_id *holder, struct err *err);
/* Appends the holder's serials, as uint32_t. */
int frozen_list(struct runtime *runtime, const struct sandbox_id *holder, struct buf *out_serials,
                struct err *err);
