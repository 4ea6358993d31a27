#include "mcp-server/caller.h"

#include <errno.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <sys/socket.h>

#include "runtime/base/text.h"
#include "runtime/sandbox/standing.h"

#define DEFAULT_SANDBOX "default"
#define CHOICE_HASH_BYTES 4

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
    snprintf(caller->default_sandbox, sizeof(caller->default_sandbox), DEFAULT_SANDBOX);

    json_t *listed = json_array();
    for (size_t i = 0; i < 1 + size / sizeof(gid_t); i++)
        if (json_array_append_new(listed, json_integer(groups[i])) < 0)
            json_decref(TAKE(listed));
    caller->standing = json_pack("{s:I, s:o, s:b}", "uid", (json_int_t)peer.uid, "groups", listed,
                                 "operator", caller->is_operator);
    return caller->standing ? caller_refresh(caller, runtime, err) : err_no_memory(err);
}

/* Each choice of policy has a default sandbox of its own, since it can use no other's. */
static int name_default_sandbox(struct caller *caller, const char *choice, const json_t *document,
                                struct err *err)
{
    OWNED_BUF identity = {0};
    buf_append_string(&identity, choice);
    if (document)
        json_append(&identity, document);

    uint8_t hash[SHA256_DIGEST_LENGTH];
    char digits[2 * CHOICE_HASH_BYTES + 1];
    if (identity.failed || !SHA256(identity.data, identity.length, hash))
        return err_no_memory(err);
    text_encode_hex(digits, span_of(hash, CHOICE_HASH_BYTES));
    snprintf(caller->default_sandbox, sizeof(caller->default_sandbox), DEFAULT_SANDBOX "-%s",
             digits);
    return 0;
}

int caller_choose_policy(struct caller *caller, const struct runtime *runtime, const char *name,
                         const json_t *text, struct err *err)
{
    OWNED_JSON *document = NULL;
    if (json_is_string(text) &&
        policy_parse(span_of(json_string_value(text), json_string_length(text)), name, &document,
                     err) < 0)
        return -1;
    if (json_object_update_new(caller->standing,
                               json_pack("{s:s, s:O*}", "choice", name, "document", document)) < 0)
        return err_no_memory(err);
    if (name_default_sandbox(caller, name, document, err) < 0)
        return -1;
    return caller_refresh(caller, runtime, err);
}

int caller_refresh(struct caller *caller, const struct runtime *runtime, struct err *err)
{
    struct policy policy;
    if (standing_resolve(&runtime->config, caller->standing, &policy, NULL, err) < 0)
        return -1;
    policy_free(&caller->policy);
    caller->policy = policy;
    return 0;
}

void caller_free(struct caller *caller)
{
    policy_free(&caller->policy);
    json_decref(TAKE(caller->standing));
}
