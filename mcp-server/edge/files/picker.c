/* The page that an upload link shows. Its script is picker.js. */
#include "mcp-server/edge/files/link.h"
#include "mcp-server/edge/page.h"
#include "runtime/base/clock.h"
#include "runtime/base/embedded.h"

extern const struct embedded picker_files[];

static void put_form(struct buf *html, const char *path, bool is_folder)
{
    buf_append_string(html, is_folder ? "<p>They go into the sandbox's folder <code>"
                                      : "<p>It becomes the sandbox's file <code>");
    page_put_text(html, span_of_string(path));
    buf_append_string(html, is_folder ? "</code>, and replace any of the same name.</p>\n"
                                      : "</code>, and replaces what is there.</p>\n");
    if (is_folder)
        buf_append_string(html, "<p><label><input type=\"checkbox\" id=\"extract\"> Unpack "
                                "<code>.tar</code> and <code>.tar.gz</code> files</label></p>\n");
    buf_printf(html,
               "<p><label for=\"picker\">Choose %s anywhere on this page.</label></p>\n"
               "<p><input type=\"file\" id=\"picker\" autofocus%s></p>\n"
               "<ul id=\"uploads\" aria-live=\"polite\"></ul>\n"
               "<noscript><p>This page needs JavaScript.</p></noscript>\n",
               is_folder ? "files, or drop them" : "a file, or drop it",
               is_folder ? " multiple" : "");
}

static void put_small_print(struct buf *html, const struct file_link *link)
{
    OWNED_BUF origin = {0};
    site_origin_put(&origin, &link->request->origin);
    buf_append_string(html, "<details><summary>From a terminal</summary><pre>curl -T FILE '");
    page_put_text(html, buf_span(&origin));
    page_put_text(
        html, span_slice(link->request->path, 0, link->request->path.length - link->name.length));
    struct clock_text until = clock_format(json_get_integer(link->door.greeting, "expires_ms"));
    buf_printf(html,
               "'</pre></details>\n<p><small>This link works until %.10s, %.5s UTC.</small></p>",
               until.text, until.text + strlen("2026-01-31T"));
}

void file_link_show_picker(struct file_link *link)
{
    struct err err;
    if (file_link_ask(link, json_pack("{s:b}", "probe", true), &err) < 0) {
        request_fail(link->request, &err);
        return;
    }

    bool is_folder = json_member_is(link->door.answer, "kind", "folder");
    OWNED_BUF html = {0};
    put_form(&html, json_get_string(link->door.greeting, "path") ?: "/workspace", is_folder);
    put_small_print(&html, link);
    page_reply(link->request, 200,
               &(struct page){.title = is_folder ? "Upload files" : "Upload a file",
                              .body = buf_span(&html),
                              .script = embedded_find(picker_files, "picker.js")});
}
