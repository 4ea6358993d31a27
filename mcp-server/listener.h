/* Takes connections: on the unix socket, and through the edge's door (edge/protocol.h). */
#pragma once

#include "mcp-server/server.h"

int listener_open_socket(struct server *server, int listen_fd, struct err *err);
int listener_open_door(struct server *server, int door_fd, struct err *err);
