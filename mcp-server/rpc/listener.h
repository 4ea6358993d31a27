/* Takes connections: local users' from the socket, and the network's from the edge's door. */
#pragma once

#include "runtime/json/json.h"

/*
 * Serves it on a fiber of its own. Takes `fd`. `proof` is the packet that came through the door
 * with it, or NULL for a local user. `count` is raised for as long as the connection lasts.
 */
typedef int listener_adopt(void *context, int fd, json_t *proof, size_t *count, struct err *err);

int listener_open_socket(int listen_fd, listener_adopt *adopt, void *context, struct err *err);
/* `has_edge` is cleared once nothing more can come. */
int listener_open_door(int door_fd, listener_adopt *adopt, void *context, bool *has_edge,
                       struct err *err);
