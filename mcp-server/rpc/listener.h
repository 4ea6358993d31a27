/* Takes connections: local users' from the socket, and the network's from the edge's door. */
#pragma once

#include "runtime/json/json.h"

/*
 * Runs on a fiber of its own, for as long as the connection lasts. Takes `fd`. `proof` is the
 * packet that came through the door with it, or NULL for a local user.
 */
typedef void listener_serve(void *context, int fd, json_t *proof);

int listener_open_socket(int listen_fd, listener_serve *serve, void *context, struct err *err);
/* `has_edge` is cleared once nothing more can come. */
int listener_open_door(int door_fd, listener_serve *serve, void *context, bool *has_edge,
                       struct err *err);
