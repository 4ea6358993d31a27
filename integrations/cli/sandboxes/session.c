#include "integrations/cli/sandboxes/session.h"

#include "integrations/cli/print.h"
#include "integrations/cli/wording.h"

void session_close(struct session *session)
{
    tool_link_close(&session->link);
}

static int check_request(const json_t *request, struct err *err)
{
    return request ? 0 : err_set(err, ERR_INVALID_ARGUMENT, "An argument is not UTF-8.");
}

static int choose_daemon(struct session *session, struct err *err)
{
    if (session->link.is_open)
        return 0;
    return daemon_choose_any(arguments_value(session->arguments, "url"), &session->daemon, err);
}

static int connect_once(struct session *session, struct err *err)
{
    if (session->link.is_open)
        return 0;
    if (choose_daemon(session, err) < 0)
        return -1;
    return tool_link_open(&session->link, &session->daemon,
                          arguments_value(session->arguments, "policy"), session->cancel_fd, err);
}

static int call(struct session *session, const char *tool, json_t *request, unsigned flags,
                json_t **out_result, struct err *err)
{
    OWNED_JSON *owned = request;
    OWNED_JSON *unwanted = NULL;
    if (check_request(request, err) < 0 || connect_once(session, err) < 0)
        return -1;
    return tool_link_call(&session->link, tool, request, flags, out_result ?: &unwanted, err);
}

int session_call(struct session *session, const char *tool, json_t *request, json_t **out_result,
                 struct err *err)
{
    return call(session, tool, request, TOOL_SHOW_PROGRESS, out_result, err);
}

int session_peek(struct session *session, const char *tool, json_t *request, json_t **out_result,
                 struct err *err)
{
    return call(session, tool, request, TOOL_PEEK, out_result, err);
}

int session_open_file(struct session *session, json_t *request, struct connection *connection,
                      struct err *err)
{
    OWNED_JSON *members = request;
    OWNED_JSON *hello = NULL;
    if (check_request(request, err) < 0 || choose_daemon(session, err) < 0 ||
        daemon_hello("file", arguments_value(session->arguments, "policy"), &hello, err) < 0)
        return -1;
    if (json_object_update(hello, members) < 0)
        return err_no_memory(err);
    return daemon_open(&session->daemon, hello, DAEMON_SLOW_ANSWER, connection, err);
}

void session_warn(struct session *session, const json_t *result)
{
    if (!session->is_partial)
        print_warnings(json_object_get(result, "warnings"));
    session->is_partial |= json_has(result, "warnings");
}

int session_peek_all(struct session *session, const char *tool, json_t *request, const char *key,
                     json_t *out, struct err *err)
{
    OWNED_JSON *query = request;
    for (;;) {
        OWNED_JSON *page = NULL;
        if (session_peek(session, tool, json_incref(query), &page, err) < 0)
            return -1;
        if (json_array_extend(out, json_object_get(page, key)) < 0)
            return err_no_memory(err);
        if (!json_has(page, "cursor") || json_is_false(json_object_get(page, "more"))) {
            session_warn(session, page);
            return 0;
        }
        if (json_object_set(query, "cursor", json_object_get(page, "cursor")) < 0)
            return err_no_memory(err);
    }
}

int session_info(struct session *session, const char *sandbox, json_t **out_info, struct err *err)
{
    return session_peek(session, "sandbox_info", json_pack("{ss}", "sandbox", sandbox), out_info,
                        err);
}

int session_delete_entry(struct session *session, const char *kind, const char *name,
                         struct err *err)
{
    OWNED_JSON *result = NULL;
    if (session_call(session, "catalog_delete", json_pack("{ss ss}", "kind", kind, "name", name),
                     &result, err) < 0)
        return -1;
    session_warn(session, result);
    const json_t *deleted = json_object_get(result, "deleted");
    if (json_array_size(deleted) == 0)
        return err_set(err, ERR_NOT_FOUND, "No %s named \"%s\". See: paddock %s list", kind, name,
                       kind);
    return print_each(deleted, NULL);
}

int session_check(struct session *session, struct err *err)
{
    /* It may also go between this look and the next call's reply. */
    session->daemon.stays_down = session->link.is_open;
    if (session->link.is_open && tool_link_is_lost(&session->link))
        return err_set(err, ERR_UNAVAILABLE, "The connection to Paddock has ended.");
    return 0;
}

int session_for_each(struct session *session, const char *const *operands,
                     int (*work)(struct session *session, const char *operand, struct err *err),
                     struct err *err)
{
    int code = EXIT_SUCCESS;
    if (connect_once(session, err) < 0)
        return -1;
    for (; *operands; operands++) {
        if (work(session, *operands, err) < 0) {
            wording_report(err->message);
            code = EXIT_FAILURE;
        }
        if (print_flush(err) < 0)
            return -1;
    }
    return code;
}
