#include "runtime/base/path.h"

bool path_is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

void path_join(struct buf *out, const char *folder, const char *path)
{
    if (path[0] != '/')
        buf_printf(out, "%s/", folder);
    buf_append_string(out, path);
}

void path_append(struct buf *path, struct span parts)
{
    while (parts.length > 0) {
        struct span part = span_split(&parts, '/');
        if (span_equal(part, span_of_string(".."))) {
            const char *slash = strrchr(buf_string(path), '/');
            buf_truncate(path, slash ? (size_t)(slash - buf_string(path)) : 0);
        } else if (part.length > 0 && !span_equal(part, span_of_string("."))) {
            buf_append_byte(path, '/');
            buf_append_span(path, part);
        }
    }
}

void path_clean(struct buf *out, const char *folder, const char *path)
{
    if (path[0] != '/')
        buf_append_string(out, folder);
    path_append(out, span_of_string(path));
}
