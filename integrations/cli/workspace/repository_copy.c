#include "integrations/cli/workspace/repository_copy.h"

void copy_free(struct copy *copy)
{
    buf_free(&copy->packed_refs);
    buf_free(&copy->path);
}

const char *copy_path(struct copy *copy, const char *name)
{
    const char *folder = copy->repository->folder;
    buf_truncate(&copy->path, 0);
    buf_printf(&copy->path, "%s%s.git/%s", folder, *folder ? "/" : "", name);
    return buf_string(&copy->path);
}

const struct sync_entry *copy_find(struct copy *copy, const char *name)
{
    return link_find(copy->link, copy_path(copy, name));
}

struct sync_version copy_version_of(struct span content)
{
    return sync_version_of(content.length > 0 ? SYNC_FILE : SYNC_NONE, content);
}

bool copy_has_base(struct copy *copy, const char *name, struct span content)
{
    const struct sync_entry *entry = copy_find(copy, name);
    struct sync_version version = copy_version_of(content);
    return entry ? sync_version_equal(&entry->base, &version) : content.length == 0;
}

int copy_has(struct copy *copy, const char *name, struct err *err)
{
    struct sync_version version;
    if (link_look(copy->link, copy_path(copy, name), LINK_SANDBOX, &version, err) < 0)
        return -1;
    return version.kind != SYNC_NONE;
}

int copy_read(struct copy *copy, const char *name, size_t max_bytes, struct buf *out,
              struct err *err)
{
    struct sync_version version = {0};
    buf_truncate(out, 0);
    if (link_read(copy->link, copy_path(copy, name), LINK_SANDBOX, max_bytes, link_sink_buf, out,
                  &version, err) < 0) {
        if (err->code != ERR_NOT_FOUND && err->code != ERR_LIMIT)
            return -1;
        version.kind = err->code == ERR_LIMIT ? SYNC_OTHER : SYNC_NONE;
    }
    if (!sync_kind_is_file(version.kind)) {
        buf_truncate(out, 0);
        buf_append_string(out, version.kind == SYNC_NONE ? "" : "?");
    }
    return out->failed ? err_no_memory(err) : 0;
}

int copy_write(struct copy *copy, const char *name, struct span content,
               const struct sync_version *expected, uint64_t stamp, struct err *err)
{
    struct link_put put = {.path = copy_path(copy, name),
                           .effects = LINK_WRITES | LINK_SETS_BASE,
                           .flags = SYNC_GITS,
                           .expected = expected,
                           .kind = content.length > 0 ? SYNC_FILE : SYNC_NONE,
                           .content = content,
                           .content_fd = -1,
                           .stamp = stamp};
    return link_put(copy->link, &put, err);
}

void copy_warn(struct copy *copy, const char *sentence)
{
    OWNED_BUF text = {0};
    if (copy->repository->folder[0])
        buf_printf(&text, "In the repository %.200s: ", copy->repository->folder);
    buf_append_string(&text, sentence);
    link_warn(copy->link, buf_span(&text));
}

bool oid_parse(struct span line, char out_oid[static OID_SIZE])
{
    out_oid[0] = '\0';
    if (line.length > 0 && line.data[line.length - 1] == '\n')
        line.length--;
    if (line.length != 40 && line.length != 64)
        return false;
    memcpy(out_oid, line.data, line.length);
    out_oid[line.length] = '\0';
    if (strspn(out_oid, "0123456789abcdef") != line.length)
        out_oid[0] = '\0';
    return out_oid[0] != '\0';
}
