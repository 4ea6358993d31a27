#include "integrations/cli/edge_config.h"

#include <fcntl.h>

#include "mcp-server/link/key.h"
#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/base/sealed.h"

#define PEM_MAX_BYTES MIB

static int read_file(const char *given, const struct paths *paths, size_t max_bytes,
                     struct buf *out_text, struct err *err)
{
    OWNED_BUF path = {0};
    path_join(&path, paths->config, given);
    return file_read_at(AT_FDCWD, buf_string(&path), max_bytes, out_text, err);
}

static int export_file(const json_t *tls, const char *key, const struct paths *paths, int *out_fd,
                       struct err *err)
{
    OWNED_BUF name = {0};
    OWNED_BUF text = {0};
    buf_printf(&name, "paddock-tls-%s", key);
    if (read_file(json_get_string(tls, key) ?: "", paths, PEM_MAX_BYTES, &text, err) < 0)
        return err_wrap(err, "\"tls.%s\" in config.json", key);

    int fd = sealed_make(buf_string(&name), buf_span(&text));
    if (fd < 0)
        return err_from_errno(err, "hand the edge its %s", key);
    *out_fd = fd;
    return 0;
}

int edge_config_export_tls(const struct config *config, const struct paths *paths,
                           int *out_certificate_fd, int *out_key_fd, struct err *err)
{
    const json_t *tls = json_object_get(config->document, "tls");
    if (!tls)
        return 0;
    OWNED_FD certificate_fd = -1;
    if (export_file(tls, "certificate", paths, &certificate_fd, err) < 0 ||
        export_file(tls, "key", paths, out_key_fd, err) < 0)
        return -1;
    *out_certificate_fd = fd_take(&certificate_fd);
    return 0;
}

int edge_config_export_cluster_key(const struct config *config, const struct paths *paths,
                                   int *out_fd, struct err *err)
{
    const char *given = json_get_string(json_object_get(config->document, "cluster"), "key_file");
    OWNED_BUF text = {0};
    struct span key;
    if (read_file(given ?: "", paths, LINK_KEY_FILE_MAX_BYTES, &text, err) < 0 ||
        link_key_find(buf_span(&text), &key, err) < 0)
        return err_wrap(err, "\"cluster.key_file\" in config.json");

    int fd = sealed_make("paddock-cluster-key", buf_span(&text));
    if (fd < 0)
        return err_from_errno(err, "hand the cluster's key over");
    *out_fd = fd;
    return 0;
}
