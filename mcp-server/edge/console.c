/*
 * /console/: the files of the web console, which are in integrations/console. They hold no secret,
 * so they need no token: the page gets one by signing in, and then uses the public API.
 */
#include <openssl/sha.h>
#include <stdio.h>

#include "mcp-server/edge/routes.h"
#include "runtime/base/embedded.h"
#include "runtime/base/text.h"

#define CONSOLE_PATH "/console/"
#define VENDOR_FOLDER "vendor/"
#define TAG_BYTES 12

extern const struct embedded console_files[];
extern const struct embedded console_vendor_files[]; /* empty in a build without the terminal */

/* xterm.js makes style elements. Trusted Types let no text become markup, so nothing else can. */
static const char protections[] =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; form-action 'none'; base-uri 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    "X-Frame-Options: DENY\r\n"
    "Referrer-Policy: no-referrer\r\n"
    "Cross-Origin-Opener-Policy: same-origin\r\n"
    "Cross-Origin-Resource-Policy: same-origin\r\n"
    "Origin-Agent-Cluster: ?1\r\n";

static const char *type_of(const char *name)
{
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".mjs", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    const char *extension = strrchr(name, '.') ?: "";
    for (size_t i = 0; i < ARRAY_LENGTH(types); i++)
        if (strcmp(extension, types[i][0]) == 0)
            return types[i][1];
    return "text/plain; charset=utf-8";
}

static const struct embedded *find_file(struct span name)
{
    const struct embedded *file = console_files;
    if (name.length == 0) {
        name = span_of_string("index.html");
    } else if (span_starts_with(name, VENDOR_FOLDER)) {
        name = span_slice(name, strlen(VENDOR_FOLDER), SIZE_MAX);
        file = console_vendor_files;
    }
    while (file->name && !span_equal(name, span_of_string(file->name)))
        file++;
    return file->name ? file : NULL;
}

void console_redirect(struct request *request)
{
    if (request_check_reads(request) < 0)
        return;
    buf_append_string(&request->reply_fields, "Location: " CONSOLE_PATH "\r\n");
    request_reply(request, 302, NULL, span_of("", 0));
}

void console_serve(struct request *request)
{
    if (request_check_reads(request) < 0)
        return;
    struct err err;
    const struct embedded *file =
        find_file(span_slice(request->path, strlen(CONSOLE_PATH), SIZE_MAX));
    if (!file) {
        err_record(&err, ERR_NOT_FOUND, "The console has no such file. It is at " CONSOLE_PATH ".");
        request_fail(request, &err);
        return;
    }

    struct span content = embedded_span(file);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256(content.data, content.length, digest)) {
        err_no_memory(&err);
        request_fail(request, &err);
        return;
    }
    char hex[2 * TAG_BYTES + 1];
    char tag[sizeof(hex) + sizeof("\"\"")];
    text_encode_hex(hex, span_of(digest, TAG_BYTES));
    snprintf(tag, sizeof(tag), "\"%s\"", hex);

    buf_printf(&request->reply_fields, "%sETag: %s\r\n", protections, tag);
    request->may_be_stored = true;
    if (request_lists(request, "if-none-match", tag))
        request_reply(request, 304, NULL, span_of("", 0));
    else
        request_reply(request, 200, type_of(file->name), content);
}
