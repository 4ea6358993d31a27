/* What other commands ask the gateway about secrets. */
#pragma once

#include "integrations/cli/daemon.h"

/* One request of ADMIN in runtime/gateway/protocol.h. Without `out_answer`, it doesn't wait. */
int secret_ask(const struct paths *paths, const json_t *request, json_t **out_answer,
               struct err *err);

/* Sets "owner" from what the operator wrote, unless that is NULL. */
int secret_set_owner(json_t *request, const char *given, struct err *err);

/* A new array of the secrets, or NULL if the gateway can't be asked. Starts no daemon. */
json_t *secret_list_if_reachable(const struct daemon *daemon);
