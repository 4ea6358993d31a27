/*
 * Takes credentials out of the host's files. This is the second fence: the first is that only
 * world-readable files on an allowlist are read at all.
 */
#pragma once

#include "runtime/base/buf.h"

/* Appends `text` without the "user:password@" of any URL. Binary data is appended as it is. */
void scrub_urls(struct buf *out, struct span text);

/*
 * Appends the configuration file `name` without credentials in URLs, and without the values of
 * settings that are named like secrets. Of npm's and pip's files it keeps only where the mirror is.
 * Returns false, and appends nothing, if the file holds a private key.
 */
bool scrub_config(struct buf *out, const char *name, struct span text);
