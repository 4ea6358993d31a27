/* Finds an owner's token in a request. Only the daemon can tell whether it is good. */
#include "mcp-server/edge/protocol.h"
#include "mcp-server/edge/request.h"
#include "mcp-server/edge/seats.h"
#include "mcp-server/edge/sign_in.h"
#include "runtime/base/text.h"
#include "runtime/config/token.h"
#include "runtime/oidc/jwt.h"

/* A subprotocol or a user's name may have two dots too, but doesn't start as a JSON object does. */
static bool looks_like_token(struct span text)
{
    return span_starts_with(text, TOKEN_PREFIX) ||
           (span_starts_with(text, "ey") && jwt_has_form(text));
}

/* Clients put it in either half, with anything or nothing in the other. */
static void put_basic(struct buf *out, struct span encoded)
{
    OWNED_BUF pair = {0};
    if (text_decode_base64(&pair, encoded) < 0)
        return;
    struct span password = buf_span(&pair);
    struct span user = http_next_item(&password, ':');
    bool is_user = password.length == 0 || (looks_like_token(user) && !looks_like_token(password));
    buf_append_span(out, is_user ? user : password);
}

static void put_subprotocol(struct buf *out, const struct request *request)
{
    struct wire fields = wire_of(buf_span(&request->head->fields));
    for (struct http_field field; http_next_field(&fields, &field);)
        while (http_is(field.name, "sec-websocket-protocol") && field.value.length > 0) {
            struct span offer = http_next_item(&field.value, ',');
            if (looks_like_token(offer)) {
                buf_append_span(out, offer);
                return;
            }
        }
}

bool request_token(const struct request *request, struct buf *out_token)
{
    size_t start = out_token->length;
    struct span rest = request_field(request, "authorization");
    struct span scheme = http_next_item(&rest, ' ');
    if (http_is(scheme, "bearer"))
        buf_append_span(out_token, http_next_item(&rest, '\0'));
    else if (http_is(scheme, "basic"))
        put_basic(out_token, rest);
    if (out_token->length == start && request->head->wants_upgrade)
        put_subprotocol(out_token, request);
    return out_token->length > start;
}

static int challenge(struct request *request, bool had_token, const char *problem)
{
    const char *issuer = json_get_string(request->site->oidc, "issuer");
    struct err err;
    err_record(&err, ERR_DENIED,
               "%s Send \"Authorization: Bearer TOKEN\". %s%s%s operator can make a token with: "
               "paddock token create OWNER",
               problem, issuer ? "Get one from " : "", issuer ?: "", issuer ? ", or the" : "The");
    sign_in_challenge(request, had_token);
    request_refuse(request, 401, &err);
    return -1;
}

int request_admit(struct request *request, struct account *account, bool is_link)
{
    struct err err;
    if ((account ? seat_assign(request->seat, account, is_link, &err) : err_no_memory(&err)) == 0) {
        request->account = account;
        return 0;
    }
    request->must_close = true;
    request_refuse(request, HTTP_STATUS_SERVICE_UNAVAILABLE, &err);
    return -1;
}

int request_open_door(struct request *request, json_t *hello, struct door *door)
{
    OWNED_BUF token = {0};
    if (!request_token(request, &token))
        return challenge(request, false, "This needs a token.");
    bool is_jwt = request->site->oidc && jwt_has_form(buf_span(&token));
    if (is_jwt && token.length > JWT_MAX_BYTES)
        return challenge(request, true, JWT_TOO_LONG);

    struct err err;
    if (door_open(door, DOOR_TOKEN, buf_span(&token), NULL, &err) == 0) {
        if (request_admit(request, door_account(door), false) < 0)
            return -1;
        if (!hello || door_ask(door, hello, &err) == 0)
            return 0;
    }
    if (err.code == ERR_DENIED && !door->greeting &&
        !span_starts_with(span_of_string(err.message), EDGE_NO_ACCESS))
        return challenge(request, true,
                         is_jwt ? err.message : "This token is unknown, expired or revoked.");
    if (!door->greeting && span_starts_with(span_of_string(err.message), EDGE_NO_SCOPE))
        sign_in_ask_for_scopes(request);
    request_fail(request, &err);
    return -1;
}
