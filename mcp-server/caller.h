/* Who is on the other end of a connection, and what they may do. */
#pragma once

#include "runtime/sandbox/sandbox.h"

struct caller {
    char owner[SANDBOX_OWNER_MAX + 1];
    bool is_operator;
    json_t *standing;     /* runtime/sandbox/standing.h */
    struct policy policy; /* what that came to at the latest caller_refresh() */
    char default_sandbox[SANDBOX_NAME_MAX + 1];
    bool has_created; /* a sandbox, on this connection: there is no default one any more */
};

/* By the peer credentials of a unix socket. */
int caller_identify(struct caller *caller, const struct runtime *runtime, int socket_fd,
                    struct err *err);

/* Works under a named policy, or under the file `text` if that is given. */
int caller_choose_policy(struct caller *caller, const struct runtime *runtime, const char *name,
                         const json_t *text, struct err *err);

/* Follows the config, which may have changed. */
int caller_refresh(struct caller *caller, const struct runtime *runtime, struct err *err);

void caller_free(struct caller *caller);
