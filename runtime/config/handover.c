/*
 * The config on its way to the daemon. The file in memory starts with an extent, which says where
 * in it the current text is. A newer text is written beside that, and then the extent is replaced.
 */
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/config/config.h"

struct extent {
    uint32_t offset;
    uint32_t length;
};

/* Turns a short read or write into an error. */
static int expect_length(ssize_t result, size_t length)
{
    if (result >= 0 && (size_t)result != length)
        errno = EIO;
    return result >= 0 && (size_t)result == length ? 0 : -1;
}

static int read_at(int fd, void *out, size_t length, off_t offset)
{
    return expect_length(pread(fd, out, length, offset), length);
}

static int write_at(int fd, const void *data, size_t length, off_t offset)
{
    return expect_length(pwrite(fd, data, length, offset), length);
}

static int write_beside(const struct config *config, int fd, struct extent old, struct err *err)
{
    OWNED_BUF text = {0};
    OWNED_JSON *whole = config_to_json(config);
    json_append(&text, whole);
    if (!whole || text.failed)
        return err_no_memory(err);

    struct extent new = {sizeof(new), (uint32_t)text.length};
    if (new.offset + new.length > old.offset)
        new.offset = old.offset + old.length;
    if (write_at(fd, text.data, text.length, new.offset) < 0 ||
        write_at(fd, &new, sizeof(new), 0) < 0)
        return err_from_errno(err, "hand the config over");
    return 0;
}

int config_export(const struct config *config, int *out_fd, struct err *err)
{
    OWNED_FD fd = memfd_create("paddock-config", 0);
    if (fd < 0)
        return err_from_errno(err, "hand the config over");
    if (write_beside(config, fd, (struct extent){sizeof(struct extent), 0}, err) < 0)
        return -1;
    *out_fd = fd_take(&fd);
    return 0;
}

int config_export_again(const struct config *config, int fd, struct err *err)
{
    struct extent old;
    if (read_at(fd, &old, sizeof(old), 0) < 0)
        return err_from_errno(err, "hand the config over");
    return write_beside(config, fd, old, err);
}

int config_import(int fd, struct config *out_config, struct err *err)
{
    struct extent extent;
    if (read_at(fd, &extent, sizeof(extent), 0) < 0)
        return err_from_errno(err, "take the config over");
    OWNED char *text = malloc(extent.length);
    if (!text || read_at(fd, text, extent.length, extent.offset) < 0)
        return err_from_errno(err, "take the config over");

    OWNED_JSON *whole = NULL;
    if (json_parse(span_of(text, extent.length), &whole, err) < 0 ||
        config_from_json(whole, out_config, err) < 0)
        return err_wrap(err, "take the config over");
    return 0;
}
