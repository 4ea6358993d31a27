#include "mcp-server/local.h"

#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"

#define PROTOCOL_VERSION 1
#define HELLO_MAX_BYTES (4 * MIB)
#define HELLO_WAIT_MS 30000
/* The last output may be waiting for a pager, or for a slow line. */
#define FAREWELL_WAIT_MS ((int64_t)60 * 60 * 1000)
/* So that no one locks the others out. The operator has no such cap. */
#define USER_CONNECTIONS_MAX 512
#define TOKEN_CONNECTIONS_MAX 2048

struct connection {
    struct local_client client;
    struct list link;
    size_t *count;
    int fd; /* the stream's */
    json_t *proof;
    /* Copies, since a session takes the caller away. */
    char owner[SANDBOX_OWNER_MAX + 1];
    json_t *credential;
    struct claim hello_claim;
    bool lacks_room; /* for its hello */
    struct fiber_queue changed;
};

static struct list connections = {&connections, &connections};

static void on_data(void *context, struct span data)
{
    struct connection *connection = context;
    struct buf *early = &connection->client.early;
    buf_append_span(early, data);
    const uint8_t *newline = memchr(data.data, '\n', data.length);
    size_t beyond_bytes = newline ? (size_t)(data.data + data.length - newline) : 0;
    connection->lacks_room =
        early->failed || !claim_try(&connection->hello_claim, early->length - beyond_bytes);
    if (connection->lacks_room || early->length > HELLO_MAX_BYTES || newline) {
        stream_pause(connection->client.stream, true);
        fiber_wake_all(&connection->changed);
    }
}

static void on_drained(void *context)
{
    fiber_wake_all(&((struct connection *)context)->changed);
}

static void on_end(void *context, bool broken UNUSED)
{
    ((struct connection *)context)->client.has_ended = true;
    on_drained(context);
}

static const struct stream_events events = {on_data, on_end, on_drained};

void local_send(struct local_client *client, json_t *object)
{
    OWNED_JSON *owned = object;
    OWNED_BUF line = {0};
    json_append(&line, owned);
    buf_append_byte(&line, '\n');
    stream_write(client->stream, buf_span(&line));
}

void local_accept(struct local_client *client, json_t *members)
{
    json_t *answer = json_pack("{s:b}", "ok", true);
    json_object_update_new(answer, members);
    local_send(client, answer);
}

json_t *local_error(const struct err *err)
{
    return json_pack("{s:{s:s, s:o}}", "error", "code", err_code_name(err->code), "message",
                     json_from_bytes(span_of_string(err->message)));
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

static int read_hello(struct connection *connection, struct err *err)
{
    struct local_client *client = &connection->client;
    int64_t deadline_ms = clock_monotonic_ms() + HELLO_WAIT_MS;
    const uint8_t *newline = NULL;
    while (!connection->lacks_room &&
           !(newline = memchr(buf_string(&client->early), '\n', client->early.length)))
        if (client->has_ended || client->early.length > HELLO_MAX_BYTES ||
            !fiber_wait(&connection->changed, deadline_ms))
            return err_set(err, ERR_INVALID_ARGUMENT, "The first line must say what to open.");
    if (!newline)
        return err_set(err, ERR_LIMIT, LOCAL_NO_ROOM);

    size_t length = (size_t)(newline - client->early.data);
    if (json_parse(span_of(client->early.data, length), &client->hello, err) < 0)
        return err_wrap(err, "The first line is not valid JSON");
    buf_consume(&client->early, length + 1);

    if (json_get_integer(client->hello, "version") != PROTOCOL_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "This daemon (Paddock %s) wants a first line with \"version\": %d. For MCP, "
                       "run `paddock mcp`.",
                       PADDOCK_VERSION, PROTOCOL_VERSION);
    return 0;
}

static int identify_by_proof(struct connection *connection, struct err *err)
{
    struct local_client *client = &connection->client;
    bool is_link = json_has(connection->proof, "link");
    json_t *record = credentials_find(client->server->credentials,
                                      json_get_span(connection->proof, is_link ? "link" : "token"));
    if (!record || credential_is_link(record) != is_link)
        return err_set(err, ERR_DENIED, "The %s is wrong, has expired or was revoked.",
                       is_link ? "link" : "token");
    connection->credential = json_incref(record);
    return caller_assume(&client->caller, &client->server->runtime, record, err);
}

static json_t *greeting(const struct caller *caller)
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
    if ((connection->proof ? identify_by_proof(connection, err)
                           : caller_identify(&client->caller, &client->server->runtime,
                                             connection->fd, err)) < 0 ||
        check_room(connection, err) < 0)
        return -1;
    client->caller.account = account_of(span_of_string(connection->owner));
    if (!client->caller.account)
        return err_no_memory(err);
    connection->hello_claim = caller_claim(&client->caller);
    if (connection->proof)
        local_accept(client, greeting(&client->caller));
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
    if (admit(connection, err) < 0 || read_hello(connection, err) < 0 ||
        caller_refresh(&client->caller, runtime, err) < 0)
        return -1;

    const char *policy = json_get_string(client->hello, "policy");
    const json_t *text = json_object_get(client->hello, "policy_text");
    if ((policy || text) &&
        caller_choose_policy(&client->caller, runtime, policy ?: "custom", text, err) < 0)
        return -1;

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

static void connection_main(void *context)
{
    OWNED struct connection *connection = context;
    struct local_client *client = &connection->client;
    struct err err;
    if (stream_new(connection->fd, &events, connection, &client->stream, &err) == 0) {
        if (serve(connection, &err) < 0)
            local_send(client, local_error(&err));

        stream_set_events(client->stream, &events, connection);
        stream_pause(client->stream, true);
        int64_t deadline_ms = clock_monotonic_ms() + FAREWELL_WAIT_MS;
        while (stream_queued_bytes(client->stream) > 0 &&
               fiber_wait(&connection->changed, deadline_ms))
            continue;
    }

    stream_free(client->stream);
    caller_free(&client->caller);
    json_decref(client->hello);
    claim_set(&connection->hello_claim, 0);
    buf_free(&client->early);
    json_decref(connection->proof);
    json_decref(connection->credential);
    list_remove(&connection->link);
    (*connection->count)--;
}

int local_adopt(struct server *server, int fd, json_t *proof, size_t *count, struct err *err)
{
    OWNED_FD owned_fd = fd;
    OWNED struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return err_no_memory(err);
    *connection = (struct connection){.client.server = server, .count = count, .fd = fd};
    fiber_queue_init(&connection->changed);
    if (fiber_start(connection_main, connection, NULL, err) < 0)
        return -1;

    connection->proof = json_incref(proof);
    list_append(&connections, &TAKE(connection)->link);
    fd_take(&owned_fd);
    (*count)++;
    return 0;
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
