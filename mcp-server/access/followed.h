/* The daemon's side of following the config, the policies, and the files that the config names. */
#pragma once

#include "mcp-server/server.h"

/* On a fiber. Takes the "config" and the "files" of a reload's hello. What it lacks is kept. */
int followed_take(struct server *server, const json_t *hello, struct err *err);

/* Appends what `paddock doctor` says of them. */
void followed_add_checks(json_t *checks, const struct server *server, bool is_operator);
