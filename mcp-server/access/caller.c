#include "mcp-server/access/caller.h"

#include <ctype.h>
#include <errno.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <sys/socket.h>

#include "mcp-server/server.h"
#include "runtime/base/text.h"
#include "runtime/sandbox/standing.h"

#define DEFAULT_SANDBOX "default"
#define CHOICE_HASH_BYTES 4
#define PROJECT_NAME_MAX 40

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

int caller_assume(struct caller *caller, const struct runtime *runtime, json_t *credential,
                  struct err *err)
{
    const struct sandbox *only = credentials_sandbox(server_of(runtime)->credentials, credential);
    caller->credential = json_incref(credential);
    caller->is_limited = only != NULL;
    snprintf(caller->owner, sizeof(caller->owner), "%s",
             only ? only->owner : json_get_string(credential, "owner"));
    snprintf(caller->default_sandbox, sizeof(caller->default_sandbox), "%s",
             only ? only->id.text : DEFAULT_SANDBOX);
    if (only)
        return caller_refresh(caller, runtime, err);

    caller->standing = json_copy(json_object_get(credential, "standing"));
    /* A browser keeps the standing, to work in what the operator made, but none of the powers. */
    caller->is_operator =
        json_get_bool(caller->standing, "operator") && !credential_is_console(credential);
    return caller->standing ? caller_refresh(caller, runtime, err) : err_no_memory(err);
}

/* Each choice of policy has a default sandbox of its own, since it can use no other's. */
static int name_default_sandbox(char out_name[SANDBOX_NAME_MAX + 1], const char *stem,
                                const char *choice, const json_t *document, struct err *err)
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
    snprintf(out_name, SANDBOX_NAME_MAX + 1, "%s-%s", stem, digits);
    return 0;
}

struct binding {
    const struct config *config;
    const char *owner;
    const json_t *standing;
};

static bool has_binding(const json_t *record, const void *context)
{
    const struct binding *binding = context;
    const char *bound = standing_bound(binding->config, json_object_get(record, "standing"));
    return bound && strcmp(json_get_string(record, "owner"), binding->owner) == 0 &&
           strcmp(bound, standing_bound(binding->config, binding->standing)) == 0;
}

bool caller_is_kept_from(const struct caller *caller, struct runtime *runtime,
                         const json_t *standing)
{
    struct binding binding = {&runtime->config, caller->owner, standing};
    if (!json_has(standing, "bound") || caller->is_limited ||
        has_binding(caller->credential, &binding))
        return false;
    OWNED_JSON *keepers =
        credentials_select(server_of(runtime)->credentials, has_binding, &binding);
    return !keepers || json_array_size(keepers) > 0;
}

bool caller_is_kept_out(const struct caller *caller, const struct sandbox *sandbox)
{
    return caller_is_kept_from(caller, sandbox->runtime, sandbox->standing);
}

/* After the project's folder, and apart for each policy that a caller chooses or is bound to. */
static int name_for_project(const struct caller *caller, const json_t *project,
                            char out_name[SANDBOX_NAME_MAX + 1])
{
    const char *path = json_get_string(project, "path");
    char stem[PROJECT_NAME_MAX + 1] = "";
    size_t length = 0;
    for (const char *at = strrchr(path, '/') ?: path; *at && length < PROJECT_NAME_MAX; at++) {
        if (isascii(*at) && isalnum(*at))
            stem[length++] = *at;
        else if (length > 0 && stem[length - 1] != '-')
            stem[length++] = '-';
    }
    if (length > 0 && stem[length - 1] == '-')
        stem[length - 1] = '\0';

    struct err ignored;
    OWNED_JSON *policy = json_pack("[O?, O?, O?]", json_object_get(caller->standing, "choice"),
                                   json_object_get(caller->standing, "document"),
                                   json_object_get(caller->standing, "bound"));
    return policy ? name_default_sandbox(out_name, length > 0 ? stem : "project",
                                         json_get_string(project, "key"), policy, &ignored)
                  : -1;
}

bool caller_has_as_default(const struct caller *caller, const struct sandbox *sandbox)
{
    char name[SANDBOX_NAME_MAX + 1];
    return name_for_project(caller, sandbox->workspace.project, name) == 0 &&
           strcmp(name, sandbox->name) == 0;
}

int caller_take_workspace(struct caller *caller, const json_t *workspace, asker_send *send,
                          void *context, struct err *err)
{
    if (caller->is_limited)
        return err_set(err, ERR_DENIED, "This token works only in sandbox %s, without --workspace.",
                       caller->default_sandbox);
    if (asker_new(workspace, send, context, &caller->asker, err) < 0)
        return -1;
    return name_for_project(caller, caller->asker->project, caller->default_sandbox) < 0
               ? err_no_memory(err)
               : 0;
}

/* A token that is kept out of its owner's has its own. Once it has made that, it stays with it. */
const char *caller_default_sandbox(struct caller *caller, struct runtime *runtime)
{
    json_t *bound = json_object_get(caller->standing, "bound");
    char own[SANDBOX_NAME_MAX + 1];
    struct err ignored;
    if (!bound || strcmp(caller->default_sandbox, DEFAULT_SANDBOX) != 0 ||
        name_default_sandbox(own, DEFAULT_SANDBOX, "", bound, &ignored) < 0)
        return caller->default_sandbox;

    const struct sandbox *shared = registry_find(runtime, caller->owner, DEFAULT_SANDBOX);
    if (registry_find(runtime, caller->owner, own) ||
        (shared && caller_is_kept_out(caller, shared)))
        memcpy(caller->default_sandbox, own, sizeof(own));
    return caller->default_sandbox;
}

/* Works under a named policy, or under the file `text` if that is given. */
static int choose_policy(struct caller *caller, const struct runtime *runtime, const char *name,
                         const json_t *text, struct err *err)
{
    if (caller->is_limited)
        return err_set(err, ERR_DENIED,
                       "This token works under its sandbox's policy, and can choose no other.");
    if (credential_is_console(caller->credential))
        return err_set(err, ERR_DENIED, "The console can't choose a policy.");
    OWNED_JSON *document = NULL;
    if (json_is_string(text) && policy_parse(json_span(text), name, &document, err) < 0)
        return -1;
    if (json_object_update_new(caller->standing,
                               json_pack("{s:s, s:O*}", "choice", name, "document", document)) < 0)
        return err_no_memory(err);
    if (name_default_sandbox(caller->default_sandbox, DEFAULT_SANDBOX, name, document, err) < 0)
        return -1;
    return caller_refresh(caller, runtime, err);
}

int caller_follow_hello(struct caller *caller, const struct runtime *runtime, const json_t *hello,
                        struct err *err)
{
    const char *policy = json_get_string(hello, "policy");
    const json_t *text = json_object_get(hello, "policy_text");
    return policy || text ? choose_policy(caller, runtime, policy ?: "custom", text, err) : 0;
}

int caller_refresh(struct caller *caller, const struct runtime *runtime, struct err *err)
{
    struct credentials *all = server_of(runtime)->credentials;
    if (caller->credential && !credentials_still_hold(all, caller->credential))
        return err_set(err, ERR_DENIED, "The token has expired or been revoked.");
    if (caller->is_limited) {
        json_decref(caller->standing);
        caller->standing = json_incref(credentials_sandbox(all, caller->credential)->standing);
    }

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
    json_decref(TAKE(caller->credential));
    json_decref(TAKE(caller->relay.terms));
    json_decref(TAKE(caller->relay.note));
    asker_free(&caller->asker);
}
