/* The edge's own pages, for people. They load nothing, and no other page may frame them. */
#pragma once

#include "mcp-server/edge/request.h"

/* Whether this is a browser that opens a page. */
bool page_is_wanted(const struct request *request);

/* Appends any bytes as text that is safe between tags and inside quoted attributes. */
void page_put_text(struct buf *html, struct span text);

struct page {
    const char *title;  /* text; it is also the heading */
    struct span body;   /* HTML */
    struct span script; /* optional: the only script that may run. It may call its own origin. */
    unsigned refresh_seconds; /* 0 for never */
};

void page_reply(struct request *request, unsigned status, const struct page *page);
