/* What all connections share. */
#pragma once

#include "mcp-server/access/credentials.h"
#include "mcp-server/request_keys.h"
#include "runtime/config/site.h"
#include "runtime/sandbox/runtime.h"

struct server {
    struct runtime runtime;
    struct request_keys *request_keys;
    struct credentials *credentials;
    struct oidc *oidc; /* NULL unless it started with an issuer */
    bool has_edge;
    struct site site; /* if it ever had one */
    int exit_code;
};

static inline struct server *server_of(const struct runtime *runtime)
{
    return CONTAINER_OF(runtime, struct server, runtime);
}

/* On a fiber. Stops the sandboxes. The caller then stops the loop, also after a failure. */
int server_shut_down(struct server *server, struct err *err);
