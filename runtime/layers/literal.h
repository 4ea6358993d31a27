/* Git's binary patches. libgit2 would hold both files and the result in memory; this streams. */
#pragma once

#include "runtime/layers/entry.h"
#include "runtime/layers/reply.h"

/* Writes one that gives a file the content of `entry`, which is empty if it doesn't exist. */
int literal_write(struct reply *reply, const struct entry *entry, struct err *err);
