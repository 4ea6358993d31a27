/*
 * Booted states: for each shape and accelerator, the memory image of a guest that has no files yet.
 * All owners share them, so only a paddock-vm that has had no guest of theirs may write one.
 */
#pragma once

#include "runtime/sandbox/sandbox.h"

/* For a new instance: loads the state for those limits, and boots it first if need be. */
int booted_load(struct sandbox *sandbox, const struct vm_limits *limits, struct err *err);

/* In a new daemon: whether the file is such a state, which is then kept. */
bool booted_adopt(struct runtime *runtime, const struct memory_file *file);
