/* The files that config.json names, and whose changes apply without a restart. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/config/paths.h"

/* As config_load_usable(), but what Kubernetes swaps meanwhile is read again. */
int followed_load_config(const struct paths *paths, json_t *left_out, struct config *out_config,
                         struct err *err);

/* For a start: gives `files` of runtime/config/config.h. `document` is config.json. */
int followed_load(const json_t *document, const struct paths *paths, json_t **out_files,
                  struct err *err);

/* Also for a start: makes GATEWAY_FD_SECRETS. */
int followed_export_secrets(const json_t *document, const struct paths *paths, int *out_fd,
                            struct err *err);

/*
 * For a reload: tells the gateway its secrets, and gives `files`. But a file that is broken is left
 * out, and its error's message is put in the object `problems`. It reads config.json by itself, so
 * that a fault elsewhere in the config keeps no token from being withdrawn. NULL if memory ran out.
 */
json_t *followed_reload(const struct paths *paths, json_t *problems);
