/* Unix stream sockets with a name in a folder. The folder's path may be of any length. */
#pragma once

#include <sys/types.h>

#include "runtime/base/err.h"

/* Binds a new socket, in place of any old one of that name. It does not listen yet. */
int unix_socket_bind(int dir_fd, const char *name, mode_t mode, int *out_fd, struct err *err);

/* `flags` may be SOCK_NONBLOCK. With nobody there, `err->errnum` is ENOENT or ECONNREFUSED. */
int unix_socket_connect(int dir_fd, const char *name, int flags, int *out_fd, struct err *err);
