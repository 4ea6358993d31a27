/* Who may see a preview. relay.c carries the requests that may. */
#include <inttypes.h>

#include "mcp-server/edge/page.h"
#include "mcp-server/edge/preview/refusals.h"
#include "mcp-server/edge/preview/relay.h"
#include "mcp-server/edge/preview/rewrite.h"
#include "mcp-server/edge/routes.h"
#include "runtime/base/clock.h"

/* Under plain http, a neighbour's script can set further cookies of our name. */
#define COOKIES_TRIED_MAX 8

enum bearer {
    BY_NOTHING,
    BY_QUERY,
    BY_HEADER,
    BY_COOKIE,
};

struct admission {
    const struct request *request;
    /* What Host names, unless it is the API's. */
    bool is_api_host;
    struct sandbox_id sandbox;
    uint16_t port;
    enum bearer bearer;
};

static const char *cookie_name(const struct request *request)
{
    return request->origin.is_https ? PREVIEW_SECURE_COOKIE : PREVIEW_COOKIE;
}

static int try_token(const struct admission *admission, struct span token, struct lease **out_lease,
                     struct err *err)
{
    OWNED_LEASE *lease = NULL;
    if (lease_take(token, &lease, err) < 0)
        return -1;
    const struct lease_terms *terms = lease_terms(lease);
    if (!admission->is_api_host && (terms->port != admission->port ||
                                    strcmp(terms->sandbox.text, admission->sandbox.text) != 0))
        return err_set(err, ERR_DENIED, "The token is for another preview.");
    *out_lease = TAKE(lease);
    return 0;
}

static int try_cookies(struct admission *admission, struct lease **out_lease, struct err *err)
{
    const char *name = cookie_name(admission->request);
    unsigned tried = 0;
    struct wire fields = wire_of(buf_span(&admission->request->head->fields));
    for (struct http_field field; http_next_field(&fields, &field);) {
        if (!http_is(field.name, "cookie"))
            continue;
        for (struct span token;
             tried < COOKIES_TRIED_MAX && rewrite_next_cookie(&field.value, name, &token);
             tried++) {
            admission->bearer = BY_COOKIE;
            if (try_token(admission, token, out_lease, err) == 0)
                return 0;
            if (err->code != ERR_DENIED)
                return -1;
        }
    }
    return err_set(err, ERR_DENIED, "No token is in force.");
}

static int admit(struct admission *admission, struct lease **out_lease, struct err *err)
{
    struct span token;
    if (!admission->is_api_host && rewrite_find_token(admission->request->query, &token))
        admission->bearer = BY_QUERY;
    else if ((token = request_field(admission->request, "x-paddock-token")).data)
        admission->bearer = BY_HEADER;
    else if (admission->is_api_host)
        return err_set(err, ERR_DENIED, "There is no token.");
    else
        return try_cookies(admission, out_lease, err);
    return try_token(admission, token, out_lease, err);
}

/*
 * Browsers send Sec-Fetch-* only to https and localhost. Accept alone would mislead: tools that
 * keep no cookies ask for HTML too.
 */
static bool is_navigation(const struct request *request)
{
    struct span mode = request_field(request, "sec-fetch-mode");
    if (mode.data)
        return http_is(mode, "navigate");
    return request_field(request, "upgrade-insecure-requests").data && page_is_wanted(request);
}

/* SameSite doesn't keep the cookie from the requests of other previews under one domain. */
static bool is_from_another_page(const struct request *request)
{
    struct span site;
    if (http_find_field(request->head, "sec-fetch-site", &site) == 0 ||
        http_is(site, "same-origin") || http_is(site, "none"))
        return false;
    return !(request_is(request, "GET") && is_navigation(request) &&
             http_is(request_field(request, "sec-fetch-dest"), "document"));
}

static void give_cookie(struct request *request, const struct lease_terms *terms)
{
    int64_t seconds = (terms->expires_wall_ms - clock_wall_ms()) / 1000 + 1;
    buf_printf(&request->reply_fields,
               "Set-Cookie: %s=%.*s; Path=/; Max-Age=%" PRId64 "; HttpOnly; SameSite=Lax%s\r\n",
               cookie_name(request), (int)terms->token.length, terms->token.data, seconds,
               request->origin.is_https ? "; Secure" : "");
}

/* With the origin in front, since a path such as //example.org would name another host. */
static void redirect_without_token(struct request *request)
{
    struct buf *fields = &request->reply_fields;
    buf_append_string(fields, "Location: ");
    site_origin_put(fields, &request->origin);
    buf_append_span(fields, request->path);
    rewrite_query(fields, request->query);
    buf_append_string(fields, "\r\n");
    request_reply(request,
                  request_is(request, "GET") ? HTTP_STATUS_FOUND : HTTP_STATUS_TEMPORARY_REDIRECT,
                  NULL, span_of("", 0));
}

/* It would outlive its link, and see the token in each later link to this origin. */
static int check_not_worker(struct request *request)
{
    struct span value;
    if (http_find_field(request->head, "service-worker", &value) == 0)
        return 0;
    struct err err;
    err_record(&err, ERR_DENIED,
               "A preview can't install a service worker, which would see the tokens of later "
               "links and go on after they are revoked. Let the app run without it.");
    request_refuse(request, HTTP_STATUS_FORBIDDEN, &err);
    return -1;
}

void preview_serve(struct request *request)
{
    struct admission admission = {.request = request};
    admission.is_api_host = !site_is_preview(request->site, request->origin.authority.host,
                                             &admission.sandbox, &admission.port);
    OWNED_LEASE *lease = NULL;
    struct err err;
    if (admit(&admission, &lease, &err) < 0) {
        if (err.code == ERR_DENIED)
            refuse_token(request, admission.bearer != BY_NOTHING);
        else
            request_fail(request, &err);
        return;
    }
    if (admission.bearer == BY_COOKIE && is_from_another_page(request)) {
        err_record(&err, ERR_DENIED,
                   "Another page may link to this preview, but may not load or frame it. Open it "
                   "in a tab of its own.");
        request_refuse(request, HTTP_STATUS_FORBIDDEN, &err);
        return;
    }
    const struct lease_terms *terms = lease_terms(lease);
    if (check_not_worker(request) < 0 || request_admit(request, terms->account, true) < 0)
        return;

    if (admission.bearer == BY_QUERY)
        give_cookie(request, terms);
    if (admission.bearer == BY_QUERY && is_navigation(request))
        redirect_without_token(request);
    else
        relay_serve(request, lease,
                    &(struct crossing){
                        .origin = &request->origin,
                        .port = terms->port,
                        .token = terms->token,
                        .is_api_host = admission.is_api_host,
                        .site = request->site,
                    });
}
