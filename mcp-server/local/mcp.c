/* MCP on the local socket: joins a connection's lines to a session. */
#include "mcp-server/local/local.h"
#include "mcp-server/session.h"
#include "mcp-server/tools/prewarm.h"

struct link {
    struct mcp_lines lines;
    struct session *session;
    struct caller *caller; /* the session's */
};

static void on_reply(void *context, const struct ticket *ticket, struct span json)
{
    struct link *link = context;
    OWNED_JSON *note = relayed_take_note(link->caller);
    OWNED_BUF text = {0};
    if (note) {
        json_append(&text, note);
        mcp_lines_send(&link->lines, FRONT_NOTE_MARK, buf_span(&text));
    }
    mcp_lines_reply(&link->lines, ticket, json);
}

static void on_notify(void *link, struct span json)
{
    mcp_lines_send(&((struct link *)link)->lines, "", json);
}

static void on_save(void *link, const char *state)
{
    mcp_lines_send(&((struct link *)link)->lines, "=", span_of_string(state));
}

static void on_ask(void *link, struct span json)
{
    mcp_lines_send(&((struct link *)link)->lines, "?", json);
}

static bool overhear(void *context, struct span line)
{
    struct caller *caller = ((struct link *)context)->caller;
    struct span rest = span_slice(line, strlen("! "), SIZE_MAX);
    OWNED_JSON *terms = NULL;
    struct err ignored;
    if (caller->asker && span_starts_with(line, "! "))
        asker_receive(caller->asker, rest);
    else if (caller->is_relayed && span_starts_with(line, FRONT_NOTE_MARK " "))
        relayed_set_terms(caller, json_parse(rest, &terms, &ignored) < 0 ? NULL : terms);
    else
        return false;
    return true;
}

static struct rpc_exchange *open_message(void *link, const struct ticket *ticket, struct span text)
{
    return session_open_message(((struct link *)link)->session, ticket, text.length);
}

static void end(void *link)
{
    asker_hang_up(((struct link *)link)->caller->asker);
}

static size_t open_bytes(const void *link)
{
    return session_open_bytes(((const struct link *)link)->session);
}

static bool is_busy(const void *link)
{
    return session_open_count(((const struct link *)link)->session) > 0;
}

int local_serve_mcp(struct local_client *client, struct err *err)
{
    static const struct session_transport transport = {on_reply, on_notify, on_save};
    static const struct mcp_lines_server server = {overhear, open_message, end, open_bytes,
                                                   is_busy};

    const char *tools = json_get_string(client->hello, "tools") ?: "all";
    if (strcmp(tools, "all") != 0 && strcmp(tools, "core") != 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"tools\" must be \"all\" or \"core\".");

    struct link link = {.lines = {.stream = client->stream,
                                  .server = &server,
                                  .context = &link,
                                  .claim = caller_claim(&client->caller),
                                  .is_remote = client->caller.credential != NULL,
                                  .has_ended = client->has_ended}};
    const json_t *workspace = json_object_get(client->hello, "workspace");
    if (workspace && caller_take_workspace(&client->caller, workspace, on_ask, &link, err) < 0)
        return -1;
    prewarm_for(&client->server->runtime, &client->caller);
    if (session_new(client->server, &client->caller, strcmp(tools, "core") == 0,
                    json_get_string(client->hello, "session"), &transport, &link, &link.session,
                    err) < 0)
        return -1;
    link.caller = session_caller(link.session);

    local_accept(client, NULL);
    mcp_lines_serve(&link.lines, &client->early);
    session_close(link.session);
    return 0;
}
