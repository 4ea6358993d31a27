/* Finds an owner's token in a request. Only the daemon can tell whether it is good. */
#include "mcp-server/edge/protocol.h"
#include "mcp-server/edge/request.h"
#include "mcp-server/edge/seats.h"
#include "runtime/base/text.h"

/* Clients put it in either half, with anything or nothing in the other. */
static void put_basic(struct buf *out, struct span encoded)
{
    OWNED_BUF pair = {0};
    if (text_decode_base64(&pair, encoded) < 0)
        return;
    struct span password = buf_span(&pair);
    struct span user = http_next_item(&password, ':');
    bool is_user = password.length == 0 || (span_starts_with(user, EDGE_OWNER_PREFIX) &&
                                            !span_starts_with(password, EDGE_OWNER_PREFIX));
    buf_append_span(out, is_user ? user : password);
}

static void put_subprotocol(struct buf *out, const struct request *request)
{
    struct wire fields = wire_of(buf_span(&request->head->fields));
    for (struct http_field field; http_next_field(&fields, &field);)
        while (http_is(field.name, "sec-websocket-protocol") && field.value.length > 0) {
            struct span offer = http_next_item(&field.value, ',');
            if (span_starts_with(offer, EDGE_OWNER_PREFIX)) {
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

static int challenge(struct request *request, const char *detail, const char *problem)
{
    struct err err;
    err_record(&err, ERR_DENIED,
               "%s Send \"Authorization: Bearer TOKEN\". The operator can make a token with: "
               "paddock token create OWNER",
               problem);
    buf_printf(&request->reply_fields, "WWW-Authenticate: Bearer realm=\"paddock\"%s\r\n", detail);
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
        return challenge(request, "", "This needs a token.");

    struct err err;
    if (door_open(door, DOOR_TOKEN, buf_span(&token), NULL, &err) == 0) {
        if (request_admit(request, door_account(door), false) < 0)
            return -1;
        if (!hello || door_ask(door, hello, &err) == 0)
            return 0;
    }
    if (err.code == ERR_DENIED && !door->greeting)
        return challenge(request, ", error=\"invalid_token\"",
                         "This token is unknown, expired or revoked.");
    request_fail(request, &err);
    return -1;
}
