/* The config's `secrets_file`, as schemas/secrets.json describes it. It goes only to the gateway.
 */
#pragma once

#include "runtime/config/paths.h"
#include "runtime/json/json.h"

/* `path` is NULL if there is no such file. */

/* For a start: makes GATEWAY_FD_SECRETS. */
int secrets_file_export(const char *path, int *out_fd, struct err *err);

/* Tells the gateway that runs. Adds each value's file to `listed`, with its NUL. */
int secrets_file_send(const char *path, const struct paths *paths, struct buf *listed,
                      struct err *err);
