#include "mcp-server/local/local.h"

#include <stdio.h>

#include "mcp-server/rpc/hello.h"
#include "runtime/base/clock.h"
#include "runtime/cluster/cluster.h"

/* So that no one locks the others out. The operator has no such cap. */
#define USER_CONNECTIONS_MAX 512
#define TOKEN_CONNECTIONS_MAX 2048

struct connection {
    struct local_client client;
    struct list link;
    int fd; /* the stream's */
    json_t *proof;
    /* Copies, since a session takes the caller away. */
    char owner[SANDBOX_OWNER_MAX + 1];
    json_t *credential;
    struct hello_reader reader;
};

static struct list connections = {&connections, &connections};

void local_send(struct local_client *client, json_t *object)
{
    hello_send(client->stream, object);
}

void local_accept(struct local_client *client, json_t *members)
{
    json_t *answer = json_pack("{s:b}", "ok", true);
    json_object_update_new(answer, members);
    local_send(client, answer);
}

int local_find_sandbox(struct local_client *client, struct call *call, struct err *err)
{
    const char *name = json_get_string(client->hello, "sandbox");
    if (!name && json_has(client->hello, "sandbox"))
        return err_set(err, ERR_INVALID_ARGUMENT, "\"sandbox\" must be an id or a name.");
    *call = (struct call){.runtime = &client->server->runtime,
                          .caller = &client->caller,
                          .arguments = json_pack("{s:s*}", "sandbox", name),
                          .id = request_id_new(),
                          .began_ms = clock_monotonic_ms()};
    return call->arguments ? call_find_sandbox(call, err) : err_no_memory(err);
}

enum audience {
    FOR_OPERATOR = 1 << 0,
    FOR_OWNER = 1 << 1,
    FOR_LIMITED = 1 << 2, /* a token for one sandbox */
    FOR_LINK = 1 << 3,
    FOR_CODE = 1 << 4, /* that of a sign-in link */
    FOR_OWNERS = FOR_OPERATOR | FOR_OWNER,
};

static const struct service {
    const char *name;
    unsigned audience;
    local_service *serve;
    const char *deed; /* for the refusal, if it is the operator's alone */
} services[] = {
    {"mcp", FOR_OWNERS | FOR_LIMITED, local_serve_mcp, NULL},
    {"process", FOR_OWNERS | FOR_LIMITED, local_serve_process, NULL},
    {"file", FOR_OWNERS | FOR_LIMITED | FOR_LINK, local_serve_file, NULL},
    {"workspace", FOR_OWNERS, local_serve_workspace, NULL},
    {"export", FOR_OWNERS, local_serve_export, NULL},
    {"import", FOR_OWNERS, local_serve_import, NULL},
    {"image", FOR_OWNERS, local_serve_image, NULL},
    {"build", FOR_OWNERS, local_serve_build, NULL},
    {"port", FOR_OWNERS | FOR_LINK, local_serve_port, NULL},
    {"preview", FOR_LINK, local_serve_preview, NULL},
    {"console", FOR_OWNERS | FOR_CODE, local_serve_console, NULL},
    {"status", FOR_OWNERS, local_serve_status, NULL},
    {"metrics", FOR_OWNERS, local_serve_metrics, NULL},
    {"tokens", FOR_OPERATOR, local_serve_tokens, "manage tokens"},
    {"archive", FOR_OPERATOR, local_serve_archive, "list and restore archives"},
    {"template", FOR_OPERATOR, local_serve_template, "manage templates"},
    {"drain", FOR_OPERATOR, local_serve_drain, "drain a runner"},
    {"reload", FOR_OPERATOR, local_serve_reload, "change policies"},
    {"shutdown", FOR_OPERATOR, local_serve_shutdown, "shut Paddock down"},
};

static int check_audience(const struct service *service, const struct caller *caller,
                          struct err *err)
{
    unsigned member = credential_is_link(caller->credential)   ? FOR_LINK
                      : credential_is_code(caller->credential) ? FOR_CODE
                      : caller->is_limited                     ? FOR_LIMITED
                      : caller->is_operator                    ? FOR_OPERATOR
                                                               : FOR_OWNER;
    if (service->audience & member)
        return 0;
    if (!service->deed && member == FOR_LIMITED)
        return err_set(err, ERR_DENIED,
                       "This token is only for commands and files in sandbox %s. For \"%s\", use "
                       "one that was made without --sandbox.",
                       caller->default_sandbox, service->name);
    if (!service->deed)
        return err_set(err, ERR_DENIED, "This caller may not open \"%s\".", service->name);
    return err_set(err, ERR_DENIED, "Only the operator can %s. %s", service->deed,
                   caller->credential ? "This token was not made with --admin."
                                      : "Run it with sudo.");
}

static int identify_by_proof(struct connection *connection, struct err *err)
{
    struct local_client *client = &connection->client;
    bool is_link = json_has(connection->proof, "link");
    struct credentials *all = client->server->credentials;
    struct span secret = json_get_span(connection->proof, is_link ? "link" : "token");
    OWNED_JSON *record = is_link ? json_incref(credentials_find(all, secret)) : NULL;
    if (!is_link && credentials_prove(all, secret, &record, err) < 0)
        return -1;
    if (!record || credential_is_link(record) != is_link)
        return err_set(err, ERR_DENIED, "The %s is wrong, has expired or was revoked.",
                       is_link ? "link" : "token");
    connection->credential = json_incref(record);
    return caller_assume(&client->caller, &client->server->runtime, record, err);
}

static int identify_by_front(struct connection *connection, struct err *err)
{
    struct local_client *client = &connection->client;
    const struct runtime *runtime = &client->server->runtime;
    json_t *vouched = json_object_get(json_object_get(connection->proof, "front"), "credential");
    client->caller.is_relayed = true;
    return relayed_accept(runtime, vouched, &connection->credential, err)
               ?: caller_assume(&client->caller, runtime, connection->credential, err);
}

static int identify(struct connection *connection, struct err *err)
{
    struct local_client *client = &connection->client;
    if (!connection->proof)
        return caller_identify(&client->caller, &client->server->runtime, connection->fd, err);
    return json_has(connection->proof, "front") ? identify_by_front(connection, err)
                                                : identify_by_proof(connection, err);
}

json_t *local_greeting(const struct caller *caller)
{
    const json_t *record = caller->credential;
    // clang-format off
    json_t *members = json_pack("{s:O, s:O, s:O*, s:O*}",
        "id", json_object_get(record, "id"),
        "owner", json_object_get(record, "owner"),
        "sandbox", json_object_get(record, "sandbox"),
        "expires_ms", json_object_get(record, "expires_ms"));
    // clang-format on
    if (credential_is_link(record))
        json_object_update_missing(members, json_object_get(record, "details"));
    else
        json_object_set_new(members, "operator", json_boolean(caller->is_operator));
    return members;
}

/* Links are counted apart, or whoever was given one could lock its owner out. */
static int check_room(struct connection *connection, struct err *err)
{
    const struct caller *caller = &connection->client.caller;
    const char *owner = json_get_string(caller->credential, "owner") ?: caller->owner;
    int most = caller->credential ? TOKEN_CONNECTIONS_MAX : USER_CONNECTIONS_MAX;
    int count = 0;
    list_for_each(struct connection, other, &connections, link)
        count += strcmp(other->owner, owner) == 0 &&
                 credential_is_link(other->credential) == credential_is_link(caller->credential);
    if (count >= most && !caller->is_operator)
        return err_set(err, ERR_LIMIT, "You have %d connections open. Close some.", most);
    snprintf(connection->owner, sizeof(connection->owner), "%s", owner);
    return 0;
}

static int admit(struct connection *connection, struct err *err)
{
    struct local_client *client = &connection->client;
    if (identify(connection, err) < 0 || check_room(connection, err) < 0)
        return -1;
    client->caller.account = account_of(span_of_string(connection->owner));
    if (!client->caller.account)
        return err_no_memory(err);
    connection->reader.claim = caller_claim(&client->caller);
    if (connection->proof)
        local_accept(client, local_greeting(&client->caller));
    return 0;
}

static int serve(struct connection *connection, struct err *err)
{
    struct local_client *client = &connection->client;
    const struct runtime *runtime = &client->server->runtime;
    if (connection->proof && json_object_size(connection->proof) == 0) {
        local_accept(client, NULL);
        return 0;
    }
    const json_t *front = json_object_get(connection->proof, "front");
    if (front && !cluster_is_joined(runtime))
        return err_set(err, ERR_DENIED, "This Paddock is no runner of a cluster.");
    if (front && !json_has(front, "credential"))
        return local_serve_questions(client, err);
    if (admit(connection, err) < 0 || hello_read(&connection->reader, &client->hello, err) < 0 ||
        caller_refresh(&client->caller, runtime, err) < 0 ||
        caller_follow_hello(&client->caller, runtime, client->hello, err) < 0)
        return -1;
    if (front)
        relayed_set_terms(&client->caller, json_object_get(client->hello, "front"));

    const char *name = json_get_string(client->hello, "open") ?: "";
    for (size_t i = 0; i < ARRAY_LENGTH(services); i++) {
        if (strcmp(name, services[i].name) != 0)
            continue;
        if (runtime->closing && services[i].serve != local_serve_shutdown)
            return err_set(err, ERR_UNAVAILABLE, "Paddock is shutting down.");
        return check_audience(&services[i], &client->caller, err) ?: services[i].serve(client, err);
    }
    OWNED_BUF names = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(services); i++)
        buf_printf(&names, "%s%s", i > 0 ? ", " : "", services[i].name);
    return err_set(err, ERR_INVALID_ARGUMENT, "\"open\" must be one of: %s.", buf_string(&names));
}

static void refuse(struct local_client *client, const struct err *err)
{
    json_t *refusal = local_error(err);
    json_t *note = relayed_take_note(&client->caller);
    if (note)
        json_object_set_new(refusal, "front", note);
    local_send(client, refusal);
}

void local_serve_connection(void *server, int fd, json_t *proof)
{
    struct connection connection = {.client.server = server, .fd = fd, .proof = proof};
    struct local_client *client = &connection.client;
    struct err err;
    connection.reader.early = &client->early;
    connection.reader.has_ended = &client->has_ended;
    list_append(&connections, &connection.link);
    if (hello_listen(&connection.reader, fd, &err) == 0) {
        client->stream = connection.reader.stream;
        if (serve(&connection, &err) < 0)
            refuse(client, &err);
    }

    hello_part(&connection.reader);
    caller_free(&client->caller);
    json_decref(client->hello);
    json_decref(connection.credential);
    list_remove(&connection.link);
}

void local_review(void)
{
    list_for_each(struct connection, connection, &connections, link) {
        const struct local_client *client = &connection->client;
        if (connection->credential && !client->is_farewell &&
            !credentials_still_hold(client->server->credentials, connection->credential))
            stream_break(client->stream);
    }
}
