/* The server named "paddock" in a client's config. */
#pragma once

#include "integrations/cli/clients/client.h"
#include "integrations/cli/clients/server.h"

/* The server in the client's shape, as a new object. */
int entry_make(const struct client *client, const struct server *server, json_t **out_entry,
               struct err *err);

/*
 * Writes it into `text`, which may be empty. Where one is there, only the keys that say how to
 * reach it change: the user's others, such as a timeout or a variable, stay. `out_before` gets
 * the command line that it replaces, if there was another.
 */
int entry_write(const struct client *client, json_t *entry, struct buf *text,
                struct buf *out_before, struct err *err);

int entry_remove(const struct client *client, struct buf *text, struct err *err);
