#include "integrations/cli/workspace/git_url.h"

void git_append_clean_url(struct buf *out, const char *url)
{
    const char *scheme_end = strstr(url, "://");
    const char *host = scheme_end ? scheme_end + strlen("://") : url;
    const char *helper_end = strstr(url, "::");
    const char *at = strrchr(host, '@');
    if ((helper_end && (size_t)(helper_end - url) == strcspn(url, ":[/")) ||
        (at && scheme_end && at > host + strcspn(host, "/?#")))
        return;

    /* Over ssh a user's name is no secret, while over HTTP it is often the token. */
    bool is_ssh = !scheme_end || span_starts_with(span_of_string(url), "ssh://");
    bool keeps_user = !at || (is_ssh && !memchr(host, ':', (size_t)(at - host)));
    const char *rest = keeps_user ? host : at + 1;
    buf_append(out, url, (size_t)(host - url));
    buf_append(out, rest, scheme_end ? strcspn(rest, "?#") : strlen(rest));
}
