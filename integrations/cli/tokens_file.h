/* The config's `tokens_file`, as schemas/tokens.json describes it. */
#pragma once

#include "runtime/json/json.h"

/* Gives what the daemon gets, which holds no token: see `files` in runtime/config/config.h. */
int tokens_file_read(const char *path, json_t **out_tokens, struct err *err);

/*
 * Makes up a token, and its entry for the file. `terms` has the entry's other keys, and is checked.
 */
int tokens_file_make_entry(json_t *terms, struct buf *out_token, struct err *err);
