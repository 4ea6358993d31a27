/* What all connections share. */
#pragma once

#include "mcp-server/request_keys.h"
#include "runtime/sandbox/runtime.h"

struct server {
    struct runtime runtime;
    struct request_keys *request_keys;
    int exit_code;
};

/* On a fiber. The daemon exits, also after a failure, as soon as the caller next waits. */
int server_shut_down(struct server *server, struct err *err);
