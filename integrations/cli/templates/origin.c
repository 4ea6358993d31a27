#include "integrations/cli/templates/origin.h"

#include "integrations/cli/workspace/git.h"
#include "integrations/cli/workspace/git_url.h"
#include "runtime/base/text.h"

#define BRANCHES "refs/heads/"

void origin_free(struct origin *origin)
{
    buf_free(&origin->top);
    buf_free(&origin->inner);
    buf_free(&origin->url);
    buf_free(&origin->ref);
}

/* Gives git's first line, or nothing if it has no answer. */
static bool ask(const char *folder, const char *const *arguments, struct buf *out)
{
    struct err ignored;
    if (git_run(folder, arguments, span_of("", 0), 0, out, &ignored) < 0 ||
        !text_is_utf8(buf_span(out)))
        buf_truncate(out, 0);
    buf_truncate(out, strcspn(buf_string(out), "\n"));
    return out->length > 0;
}

static bool ask_branch(const char *folder, const struct buf *branch, const char *setting,
                       struct buf *out)
{
    OWNED_BUF key = {0};
    buf_printf(&key, "branch.%s.%s", buf_string(branch), setting);
    return ask(folder, ARGV("config", "--get", buf_string(&key)), out);
}

/* A sandbox has none of the user's ssh keys, so it goes by HTTPS. A local path gives nothing. */
static void put_url(struct buf *out, const char *remote)
{
    const char *scheme_end = strstr(remote, "://");
    const char *host = scheme_end ? scheme_end + strlen("://") : remote;
    size_t length = strcspn(host, scheme_end ? "/" : ":/");
    const char *path = host + length;
    if (length == 0 || *path != (scheme_end ? '/' : ':'))
        return;
    const char *at = memrchr(host, '@', length);
    host = at ? at + 1 : host;

    struct span text = span_of_string(remote);
    if (scheme_end && (span_starts_with(text, "http") || span_starts_with(text, "git:")))
        buf_printf(out, "%.*s://%.*s%s", (int)(scheme_end - remote), remote, (int)(path - host),
                   host, path);
    else
        buf_printf(out, "https://%.*s/%s", (int)strcspn(host, ":/"), host,
                   path + strspn(path, ":/"));
}

int origin_find(struct origin *origin, const char *folder, struct err *err)
{
    if (!ask(folder, ARGV("rev-parse", "--show-toplevel"), &origin->top))
        return 0;
    if (ask(folder, ARGV("rev-parse", "--show-prefix"), &origin->inner))
        buf_truncate(&origin->inner, origin->inner.length - 1);

    OWNED_BUF branch = {0};
    OWNED_BUF remote = {0};
    if (ask(folder, ARGV("symbolic-ref", "--quiet", "--short", "HEAD"), &branch) &&
        ask_branch(folder, &branch, "remote", &remote) && strcmp(buf_string(&remote), ".") != 0) {
        if (ask_branch(folder, &branch, "merge", &origin->ref) &&
            span_starts_with(buf_span(&origin->ref), BRANCHES))
            buf_consume(&origin->ref, strlen(BRANCHES));
    } else {
        buf_truncate(&remote, 0);
        buf_append_string(&remote, "origin");
    }

    /* Every owner can read a template. */
    OWNED_BUF url = {0};
    OWNED_BUF clean = {0};
    if (ask(folder, ARGV("remote", "get-url", "--", buf_string(&remote)), &url))
        git_append_clean_url(&clean, buf_string(&url));
    put_url(&origin->url, buf_string(&clean));
    return origin->url.failed || clean.failed || remote.failed ? err_no_memory(err) : 0;
}
