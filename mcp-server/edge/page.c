#include "mcp-server/edge/page.h"

#include "runtime/base/id.h"
#include "runtime/base/text.h"

#define NONCE_BYTES 16

static const char style[] =
    ":root{color-scheme:light dark}"
    "body{font:16px/1.55 system-ui,sans-serif;max-width:38rem;margin:12vh auto;padding:0 1.25rem;"
    "overflow-wrap:anywhere}"
    "h1{font-size:1.4rem;font-weight:600}"
    "code,pre{font:.9em ui-monospace,monospace;background:#8882;border-radius:4px}"
    "code{padding:.1em .35em}pre{padding:.75em;white-space:pre-wrap}"
    "pre code{font:inherit;background:none;padding:0}"
    "button,input{font:inherit}button{padding:.35em 1em}progress{width:100%}"
    "footer{margin-top:3rem;font-size:.85rem;opacity:.6}";

bool page_is_wanted(const struct request *request)
{
    return !request->head->wants_upgrade && request_lists(request, "accept", "text/html");
}

void page_put_text(struct buf *html, struct span text)
{
    OWNED_BUF valid = {0};
    text_append_valid(&valid, text);
    html->failed |= valid.failed;
    for (size_t i = 0; i < valid.length; i++) {
        if (strchr("&<>\"'", valid.data[i]))
            buf_printf(html, "&#%d;", valid.data[i]);
        else
            buf_append_byte(html, valid.data[i]);
    }
}

static void put_document(struct buf *html, const struct page *page, const char *nonce)
{
    buf_append_string(html, "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
                            "<meta name=\"viewport\" content=\"width=device-width\">\n");
    if (page->refresh_seconds > 0)
        buf_printf(html, "<meta http-equiv=\"refresh\" content=\"%u\">\n", page->refresh_seconds);
    buf_append_string(html, "<title>");
    page_put_text(html, span_of_string(page->title));
    buf_printf(html, "</title>\n<style nonce=\"%s\">%s</style></head>\n<body><main><h1>", nonce,
               style);
    page_put_text(html, span_of_string(page->title));
    buf_append_string(html, "</h1>\n");
    buf_append_span(html, page->body);
    buf_append_string(html, "\n</main><footer>Paddock</footer>\n");
    if (page->script.length > 0) {
        buf_printf(html, "<script nonce=\"%s\">", nonce);
        buf_append_span(html, page->script);
        buf_append_string(html, "</script>\n");
    }
    buf_append_string(html, "</body></html>\n");
}

void page_reply(struct request *request, unsigned status, const struct page *page)
{
    uint8_t random[NONCE_BYTES];
    char nonce[2 * NONCE_BYTES + 1];
    id_random_bytes(random, sizeof(random));
    text_encode_hex(nonce, span_of(random, sizeof(random)));

    struct buf *fields = &request->reply_fields;
    buf_printf(fields, "Content-Security-Policy: default-src 'none'; style-src 'nonce-%s'; ",
               nonce);
    if (page->script.length > 0)
        buf_printf(fields, "script-src 'nonce-%s'; connect-src 'self'; ", nonce);
    /* With "no-referrer", a browser would send "Origin: null" to the page's own origin. */
    buf_append_string(fields, "form-action 'self'; base-uri 'none'; frame-ancestors 'none'\r\n"
                              "X-Frame-Options: DENY\r\nReferrer-Policy: same-origin\r\n");

    OWNED_BUF html = {0};
    put_document(&html, page, nonce);
    if (html.failed)
        request_reply(request, 500, "text/plain", span_of_string("Out of memory.\n"));
    else
        request_reply(request, status, "text/html; charset=utf-8", buf_span(&html));
}
