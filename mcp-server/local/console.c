/*
 * Signing in to the console. A caller asks for a code, which a browser trades, once, for a session.
 * Both are tokens with the caller's own owner and standing, so a local user sees their own
 * sandboxes. Neither can make another code, so a session can't outlast its hours.
 */
#include "mcp-server/access/links.h"
#include "mcp-server/local/local.h"
#include "runtime/base/clock.h"

#define MINUTE_MS INT64_C(60000)
#define CODE_MS (10 * MINUTE_MS)
#define SESSION_MS (MINUTE_MS * 60 * 12)
#define OWNER_SIGN_INS_MAX 256

/* `parent` is the id of the token that it ends with, or NULL. Gives the answer so far. */
static int add(const struct local_client *client, const char *kind, int64_t lifetime_ms,
               const char *parent, struct credential_secret *out_secret, json_t **out_answer,
               struct err *err)
{
    struct credentials *all = client->server->credentials;
    const struct caller *caller = &client->caller;
    json_int_t expires_ms = clock_wall_ms() + lifetime_ms;
    json_int_t parents_ms =
        json_get_integer(parent ? credentials_get(all, parent) : NULL, "expires_ms");
    if (parents_ms > 0)
        expires_ms = MIN(expires_ms, parents_ms);
    // clang-format off
    OWNED_JSON *record = json_pack("{s:s, s:o, s:s, s:I, s:s*}",
        "owner", caller->owner,
        "standing", json_copy(caller->standing),
        "console", kind,
        "expires_ms", expires_ms,
        "parent", parent);
    OWNED_JSON *answer = json_pack("{s:s, s:s}",
        "owner", caller_owner_name(caller->owner),
        "expires_at", clock_format(expires_ms).text);
    // clang-format on
    if (!record || !answer)
        return err_no_memory(err);
    if (credentials_add(all, record, out_secret, err) < 0)
        return -1;
    *out_answer = TAKE(answer);
    return 0;
}

static int answer_with(struct local_client *client, json_t *answer, const char *key,
                       const char *value, struct err *err)
{
    if (json_object_set_new(answer, key, json_string(value)) < 0)
        return err_no_memory(err);
    local_accept(client, json_incref(answer));
    return 0;
}

static int do_link(struct local_client *client, struct err *err)
{
    const struct caller *caller = &client->caller;
    const struct site *site;
    if (credential_is_console(caller->credential))
        return err_set(err, ERR_DENIED, "The console makes no sign-in links. Run: paddock console");
    if (links_site(&client->server->runtime, &site, err) < 0)
        return -1;
    if (credentials_reach(client->server->credentials, caller->owner, credential_is_console,
                          OWNER_SIGN_INS_MAX))
        return err_set(err, ERR_LIMIT,
                       "You have %d sign-in links and sessions. Sign out of some, or let them "
                       "expire. The operator can end them with: paddock token revoke ID",
                       OWNER_SIGN_INS_MAX);

    struct credential_secret code;
    OWNED_JSON *answer = NULL;
    if (add(client, CREDENTIAL_CODE, CODE_MS, credential_as_parent(caller->credential), &code,
            &answer, err) < 0)
        return -1;
    /* A fragment reaches no proxy's log, and a link's previewer doesn't use it up. */
    OWNED_BUF url = {0};
    site_origin_put(&url, &site->origin);
    buf_printf(&url, "/console/#code=%s", code.text);
    return answer_with(client, answer, "url", url.failed ? NULL : buf_string(&url), err);
}

static int end_own(struct local_client *client, struct err *err)
{
    OWNED_JSON *own = json_pack("[O]", client->caller.credential);
    client->is_farewell = true;
    /* The store makes us wait, and meanwhile nobody else may use it. */
    json_integer_set(json_object_get(client->caller.credential, "expires_ms"), 0);
    return credentials_revoke(client->server->credentials, own, err);
}

static int do_sign_in(struct local_client *client, struct err *err)
{
    const json_t *code = client->caller.credential;
    if (!credential_is_code(code))
        return err_set(err, ERR_DENIED,
                       "Signing in takes the code of a link from: paddock console");

    struct credential_secret token;
    OWNED_JSON *answer = NULL;
    if (end_own(client, err) < 0 || add(client, CREDENTIAL_SESSION, SESSION_MS,
                                        json_get_string(code, "parent"), &token, &answer, err) < 0)
        return -1;
    return answer_with(client, answer, "token", token.text, err);
}

static int do_sign_out(struct local_client *client, struct err *err)
{
    if (!credential_is_console(client->caller.credential))
        return err_set(err, ERR_DENIED, "Only a session of the console can sign out.");
    if (end_own(client, err) < 0)
        return -1;
    local_accept(client, NULL);
    return 0;
}

int local_serve_console(struct local_client *client, struct err *err)
{
    const char *action = json_get_string(client->hello, "action") ?: "";
    if (strcmp(action, "link") == 0)
        return do_link(client, err);
    if (strcmp(action, "sign_in") == 0)
        return do_sign_in(client, err);
    if (strcmp(action, "sign_out") == 0)
        return do_sign_out(client, err);
    return err_set(err, ERR_INVALID_ARGUMENT, "\"action\" must be link, sign_in or sign_out.");
}
