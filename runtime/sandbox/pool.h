/*
 * Spares: instances that are made ahead, with the default limits, and handed out once. They have no
 * record, so a new daemon sweeps the old one's.
 */
#pragma once

#include "runtime/sandbox/init_link.h"
#include "runtime/sandbox/runtime.h"

int pool_start(struct runtime *runtime, struct err *err);

/* Returns whether there was one. It doesn't wait. */
bool pool_claim(struct runtime *runtime, struct sandbox_id *out_id, struct image_id *out_image,
                struct init_link **out_link);

/* Discards those that have died or are out of date, or all if the disk is low or we are closing. */
void pool_review(struct runtime *runtime);
