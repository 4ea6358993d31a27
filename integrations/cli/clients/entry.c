#include "integrations/cli/clients/entry.h"

#include "integrations/remote/protocol.h"

/* What is left of these from an earlier entry would lead a client elsewhere. */
static const char *const route_keys[] = {"type", "command", "args", "url", "httpUrl", "headers"};

static struct key_path path_of(const struct client *client)
{
    return (struct key_path){{client->servers_key, "paddock"}, 2};
}

static int check_literal(const struct client *client, const json_t *value, struct err *err)
{
    const char *text = json_string_value(value);
    for (size_t i = 0; i < ARRAY_LENGTH(client->expands); i++)
        if (client->expands[i] && strstr(text, client->expands[i]))
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "%s would take the \"%s\" in %s for a variable. Rename that.",
                           client->title, client->expands[i], text);
    return 0;
}

static int check_literals(const struct client *client, const struct server *server, struct err *err)
{
    size_t index;
    const char *name;
    json_t *value;
    json_array_foreach(server->words, index, value)
        if (check_literal(client, value, err) < 0)
            return -1;
    json_object_foreach(server->env, name, value)
        if (check_literal(client, value, err) < 0)
            return -1;
    return 0;
}

static int set_command(json_t *entry, const struct client *client, json_t *words)
{
    if (client->command_has_arguments)
        return json_object_set(entry, "command", words);
    OWNED_JSON *rest = json_copy(words);
    return json_array_remove(rest, 0) |
           json_object_set(entry, "command", json_array_get(words, 0)) |
           json_object_set(entry, "args", rest);
}

/* The token itself is never written: these files get committed and shared. */
static int set_variables(json_t *entry, const struct client *client, const struct server *server)
{
    OWNED_JSON *env = json_copy(server->env);
    int status = env ? 0 : -1;
    if (server->needs_token && client->token)
        status |= json_object_set_new(env, REMOTE_TOKEN_VARIABLE, json_string(client->token));
    if (server->needs_token && client->inherit_key)
        status |= json_object_set_new(entry, client->inherit_key,
                                      json_pack("[s]", REMOTE_TOKEN_VARIABLE));
    if (json_object_size(env) > 0)
        status |= json_object_set(entry, client->env_key, env);
    return status;
}

int entry_make(const struct client *client, const struct server *server, json_t **out_entry,
               struct err *err)
{
    if (check_literals(client, server, err) < 0)
        return -1;

    OWNED_JSON *entry = NULL;
    if (client->speaks_websocket && server->websocket.length > 0) {
        entry = json_pack("{ss ss s{ss+}}", "type", "ws", "url", buf_string(&server->websocket),
                          "headers", "Authorization", "Bearer ", client->token);
    } else {
        entry = json_pack("{ss*}", "type", client->type);
        if (set_command(entry, client, server->words) < 0 ||
            set_variables(entry, client, server) < 0)
            return err_no_memory(err);
    }
    *out_entry = TAKE(entry);
    return *out_entry ? 0 : err_no_memory(err);
}

static void put_words(struct buf *out, const json_t *value)
{
    if (json_is_string(value))
        buf_printf(out, "%s%s", out->length > 0 ? " " : "", json_string_value(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        put_words(out, json_array_get(value, i));
}

static void put_route(struct buf *out, const json_t *entry)
{
    static const char *const keys[] = {"command", "args", "url", "httpUrl"};
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        put_words(out, json_object_get(entry, keys[i]));
}

/* Our variables join the user's. A token that they filled in stays. */
static int merge_object(const struct client *client, struct buf *text, const struct key_path *path,
                        json_t *ours, const json_t *theirs, struct err *err)
{
    const char *name;
    json_t *value;
    json_object_foreach(ours, name, value) {
        struct key_path inner = key_path_with(*path, name);
        bool is_token = client->token && strstr(json_string_value(value), client->token);
        if (!(is_token && json_has(theirs, name)) &&
            document_set(client->format, text, &inner, value, err) < 0)
            return -1;
    }
    return 0;
}

static json_t *join_lists(json_t *theirs, json_t *ours)
{
    json_t *joined = json_copy(theirs);
    for (size_t i = 0; i < json_array_size(ours); i++) {
        json_t *element = json_array_get(ours, i);
        if (json_find_element(theirs, element) < 0 && json_array_append(joined, element) < 0)
            json_decref(TAKE(joined));
    }
    return joined;
}

static int merge(const struct client *client, struct buf *text, json_t *entry, const json_t *old,
                 struct err *err)
{
    const char *key;
    json_t *value;
    json_object_foreach(entry, key, value) {
        struct key_path path = key_path_with(path_of(client), key);
        json_t *theirs = json_object_get(old, key);
        bool is_list = client->inherit_key && strcmp(key, client->inherit_key) == 0;
        OWNED_JSON *joined =
            is_list && json_is_array(theirs) ? join_lists(theirs, value) : json_incref(value);
        if (!joined)
            return err_no_memory(err);
        if ((json_is_object(value) && json_is_object(theirs)
                 ? merge_object(client, text, &path, value, theirs, err)
                 : document_set(client->format, text, &path, joined, err)) < 0)
            return -1;
    }

    for (size_t i = 0; i < ARRAY_LENGTH(route_keys); i++) {
        struct key_path path = key_path_with(path_of(client), route_keys[i]);
        if (!json_has(entry, route_keys[i]) &&
            document_set(client->format, text, &path, NULL, err) < 0)
            return -1;
    }
    return 0;
}

int entry_write(const struct client *client, json_t *entry, struct buf *text,
                struct buf *out_before, struct err *err)
{
    struct key_path path = path_of(client);
    OWNED_JSON *root = NULL;
    if (client->format->parse(buf_span(text), &root, err) < 0)
        return -1;
    const json_t *old = document_find(root, &path);
    if (!json_is_object(old))
        return document_set(client->format, text, &path, entry, err);

    OWNED_BUF route = {0};
    put_route(&route, entry);
    put_route(out_before, old);
    if (span_equal(buf_span(&route), buf_span(out_before)))
        buf_truncate(out_before, 0);
    return merge(client, text, entry, old, err);
}

int entry_remove(const struct client *client, struct buf *text, struct err *err)
{
    struct key_path path = path_of(client);
    return document_set(client->format, text, &path, NULL, err);
}
