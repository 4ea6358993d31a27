/*
 * Chance never spells a document's keys, and jansson finds them by hash, which hides them from
 * libFuzzer. So these take the input as a run of choices, and use up what they need of it.
 */
#pragma once

#include "runtime/base/wire.h"
#include "runtime/json/json.h"

/* A document like `good`, which is JSON with ' for ". An input that is used up changes nothing. */
json_t *shape_like(const char *good, struct wire *input);

/* A value that mostly fits `schema`. */
json_t *shape_for(const json_t *schema, struct wire *input);

/* Up to 255 bytes of the input itself. */
struct span shape_bytes(struct wire *input);
