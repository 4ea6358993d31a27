/* Who is on the other end of a connection, and what they may do. */
#pragma once

#include "mcp-server/access/credentials.h"
#include "mcp-server/asker.h"
#include "mcp-server/rpc/budget.h"
#include "runtime/sandbox/sandbox.h"

struct caller {
    char owner[SANDBOX_OWNER_MAX + 1];
    bool is_operator;
    struct account *account; /* set once its connection is admitted */
    json_t *credential;      /* credentials.h; NULL for a local user */
    /* To `default_sandbox`, by a link or a token. It then has that one's owner and standing. */
    bool is_limited;
    json_t *standing;     /* runtime/sandbox/standing.h */
    struct policy policy; /* what that came to at the latest caller_refresh() */
    char default_sandbox[SANDBOX_NAME_MAX + 1];
    bool has_created;    /* a sandbox, on this connection: there is no default one any more */
    struct asker *asker; /* if the client has a workspace */
    bool is_relayed;     /* by a front: see runner/relayed.h */
    struct caller_relay {
        json_t *terms;
        json_t *note;
        char usual_default[SANDBOX_NAME_MAX + 1]; /* "" unless terms have replaced it */
    } relay;
};

/* As people know it: "alice" for a token's owner, and "uid:1000" for a local user. */
static inline const char *caller_owner_name(const char *owner)
{
    bool is_tokens = span_starts_with(span_of_string(owner), CREDENTIAL_OWNER_PREFIX);
    return is_tokens ? owner + strlen(CREDENTIAL_OWNER_PREFIX) : owner;
}

/* By the peer credentials of a unix socket. */
int caller_identify(struct caller *caller, const struct runtime *runtime, int socket_fd,
                    struct err *err);

/* By a token or a link that is in force. */
int caller_assume(struct caller *caller, const struct runtime *runtime, json_t *credential,
                  struct err *err);

/* Works under the policy that a connection's hello names or holds, if it has one. */
int caller_follow_hello(struct caller *caller, const struct runtime *runtime, const json_t *hello,
                        struct err *err);

/* After any choice of policy. `workspace` is the member of the hello. */
int caller_take_workspace(struct caller *caller, const json_t *workspace, asker_send *send,
                          void *context, struct err *err);

/* Whether another of its owner's tokens keeps the sandbox under a policy that isn't the caller's.
 */
bool caller_is_kept_out(const struct caller *caller, const struct sandbox *sandbox);
/* The same, for anything of its owner's that was made under `standing`. */
bool caller_is_kept_from(const struct caller *caller, struct runtime *runtime,
                         const json_t *standing);
/* The name of the sandbox that it gets by naming none. */
const char *caller_default_sandbox(struct caller *caller, struct runtime *runtime);
/* Whether it would get that one by naming none, if it had that one's workspace. */
bool caller_has_as_default(const struct caller *caller, const struct sandbox *sandbox);

/* Follows the config, which may have changed. Fails once its token has ended. */
int caller_refresh(struct caller *caller, const struct runtime *runtime, struct err *err);

static inline struct claim caller_claim(const struct caller *caller)
{
    return (struct claim){.account = caller->account, .budget = BUDGET_MESSAGES};
}

void caller_free(struct caller *caller);
