/* The files that config.json names, and whose changes apply without a restart. */
#pragma once

#include "runtime/config/paths.h"
#include "runtime/json/json.h"

/* For a start: gives `files` of runtime/config/config.h. `document` is config.json. */
int followed_load(const json_t *document, const struct paths *paths, json_t **out_files,
                  struct err *err);

/*
 * For a reload: the same, but a file that is broken is left out, and its error's message is put in
 * the object `problems`. It reads config.json by itself, so that a fault elsewhere in the config
 * keeps no token from being withdrawn. NULL if memory ran out.
 */
json_t *followed_reload(const struct paths *paths, json_t *problems);
