/*
 * A helper program's end of its connection to the daemon: packets whose first byte is their kind.
 * These block. The daemon's end is in runtime/loop/socket.h.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* `fd` is passed along, unless it is -1. */
int packet_send(int socket_fd, uint8_t kind, struct span body, int fd, struct err *err);
/* If anyone still listens. */
void packet_send_error(int socket_fd, uint8_t kind, const struct err *err);

/* The body lies in `room`. `out_fd` is NULL where no descriptor may come. */
int packet_receive(int socket_fd, uint8_t *room, size_t size, uint8_t *out_kind,
                   struct span *out_body, int *out_fd, struct err *err);
