/* Watches a tape for a text. The text must be within one stream, and may come in any pieces. */
#pragma once

#include "runtime/init/protocol.h"
#include "runtime/init/tape.h"

struct finder;

/* `text` has 1 to INIT_WAIT_FOR_MAX bytes, and is copied. free() the result. */
struct finder *finder_new(struct span text, uint64_t cursor);

/* Looks at what the tape has gained since the last call. Returns whether the text has appeared. */
bool finder_search(struct finder *finder, const struct tape *tape);
