#include "mcp-server/caller.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

int caller_identify(struct caller *caller, const struct runtime *runtime, int socket_fd,
                    struct err *err)
{
    struct ucred peer;
    socklen_t size = 0;
    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
        (getsockopt(socket_fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE))
        return err_from_errno(err, "identify the caller");

    OWNED gid_t *groups = malloc(sizeof(gid_t) + size);
    if (!groups)
        return err_no_memory(err);
    groups[0] = peer.gid;
    if (size > 0 && getsockopt(socket_fd, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &size) < 0)
        return err_from_errno(err, "identify the caller's groups");

    /* A rootless daemon's socket admits only its user and root, whose id it can't see. */
    caller->is_operator = peer.uid == 0 || runtime->facts.rootless;
    snprintf(caller->owner, sizeof(caller->owner), "uid:%u", peer.uid);
    return config_policy_of(&runtime->config, peer.uid, groups, 1 + size / sizeof(gid_t),
                            &caller->policy, err);
}

int caller_choose_policy(struct caller *caller, const struct runtime *runtime, const char *name,
                         const json_t *text, struct err *err)
{
    CLEANUP(policy_free) struct policy chosen = {0};
    if (json_is_string(text)) {
        OWNED_JSON *document = NULL;
        if (policy_parse(span_of(json_string_value(text), json_string_length(text)), name,
                         &document, err) < 0)
            return -1;
        policy_init(&chosen, name, document);
    } else if (config_policy(&runtime->config, name, &chosen, err) < 0) {
        return -1;
    }

    if (!caller->is_operator)
        return policy_narrow(&caller->policy, &chosen, err);
    policy_free(&caller->policy);
    caller->policy = chosen;
    chosen.defaults = NULL;
    return 0;
}

void caller_free(struct caller *caller)
{
    policy_free(&caller->policy);
}
