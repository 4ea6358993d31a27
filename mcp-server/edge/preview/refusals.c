#include "mcp-server/edge/preview/refusals.h"

#include <stdio.h>

#include "mcp-server/edge/page.h"

#define REFRESH_SECONDS 2

static void put_paragraph(struct buf *html, const char *text)
{
    buf_append_string(html, "<p>");
    page_put_text(html, span_of_string(text));
    buf_append_string(html, "</p>\n");
}

void refuse_token(struct request *request, bool has_token)
{
    const char *cause = has_token ? "This link has expired, was revoked, or is not this preview's."
                                  : "This preview opens only through its link.";
    if (!page_is_wanted(request)) {
        struct err err;
        err_record(&err, ERR_DENIED,
                   "%s Call preview_link for a new one, and use its whole url, or send its token "
                   "as X-Paddock-Token.",
                   cause);
        request_refuse(request, HTTP_STATUS_UNAUTHORIZED, &err);
        return;
    }
    OWNED_BUF html = {0};
    put_paragraph(&html, cause);
    buf_append_string(&html, "<p>Ask the agent for a new link, which it makes with "
                             "<code>preview_link</code>. Open the whole of it, including "
                             "<code>?paddock_token=</code> and what follows.</p>\n");
    page_reply(request, HTTP_STATUS_UNAUTHORIZED,
               &(struct page){.title = "This preview needs a link", .body = buf_span(&html)});
}

void refuse_body(struct request *request)
{
    const char *fault = request->reader->fault;
    struct err err;
    err_record(&err, ERR_INVALID_ARGUMENT, "The request's body did not arrive: %s.",
               fault ?: "the client stopped sending");
    request_refuse(request, fault ? HTTP_STATUS_BAD_REQUEST : HTTP_STATUS_REQUEST_TIMEOUT, &err);
}

/* A page that was asked for with GET tries again by itself: the app may be starting. */
static void blame_app(struct request *request, const char *title, json_t *ports,
                      const struct err *err)
{
    if (!page_is_wanted(request)) {
        OWNED_JSON *reply = json_pack("{s:o, s:O*}", "error", json_from_err(err), "ports", ports);
        if (reply)
            request_reply_json(request, HTTP_STATUS_BAD_GATEWAY, reply);
        else
            request_refuse(request, HTTP_STATUS_BAD_GATEWAY, err);
        return;
    }

    bool refreshes = request_is(request, "GET");
    OWNED_BUF html = {0};
    put_paragraph(&html, err->message);
    if (refreshes)
        put_paragraph(&html, "This page reloads by itself, and shows the app once that answers.");
    page_reply(request, HTTP_STATUS_BAD_GATEWAY,
               &(struct page){
                   .title = title,
                   .body = buf_span(&html),
                   .refresh_seconds = refreshes ? REFRESH_SECONDS : 0,
               });
}

void refuse_undialled(struct request *request, uint16_t port, json_t *ports, const struct err *err)
{
    if (err->code == ERR_DENIED) {
        refuse_token(request, true);
    } else if (err->code == ERR_NOT_FOUND) {
        char title[64];
        snprintf(title, sizeof(title), "Waiting for a server on port %u", port);
        blame_app(request, title, ports, err);
    } else {
        request_fail(request, err);
    }
}

void refuse_broken_app(struct request *request, uint16_t port, const char *fault)
{
    struct err err;
    if (fault)
        err_record(&err, ERR_UNAVAILABLE,
                   "The server on port %u gave an answer that can't be passed on (%s). A preview "
                   "needs plain HTTP/1, without TLS.",
                   port, fault);
    else
        err_record(&err, ERR_UNAVAILABLE,
                   "The server on port %u closed the connection without answering. It may have "
                   "crashed, or expect TLS: see its log.",
                   port);
    blame_app(request, "The app did not answer", NULL, &err);
}

void refuse_stalled_app(struct request *request, uint16_t port)
{
    struct err err;
    err_record(&err, ERR_UNAVAILABLE,
               "The server on port %u took the request, and gave no answer in time. See its log.",
               port);
    request_refuse(request, HTTP_STATUS_GATEWAY_TIMEOUT, &err);
}
