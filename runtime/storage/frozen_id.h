/*
 * A frozen tree is a copy of a sandbox's layers that never changes. Each belongs to a holder, and
 * goes with it: a sandbox holds its checkpoints, and a snapshot is a holder with only that one
 * tree.
 */
#pragma once

#include <stdint.h>

#include "runtime/base/id.h"

/* Stands for empty layers, which need no storage. */
#define FROZEN_EMPTY 0

struct frozen_id {
    struct sandbox_id holder;
    uint32_t serial;
};
