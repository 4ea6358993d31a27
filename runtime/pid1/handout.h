/* Holds the gateway's sockets, and hands them to each gateway that asks: runtime/network/plan.h. */
#pragma once

#include "runtime/base/err.h"
#include "runtime/network/plan.h"

/* Absent descriptors are -1, and come last. Without `listen_fd` it does nothing. */
int handout_listen(int listen_fd, const int socket_fds[PLAN_SOCKET_COUNT], struct err *err);
