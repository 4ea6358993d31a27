#include "runtime/launcher/traces.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/launcher/exchange.h"
#include "runtime/launcher/trace_name.h"

static int open_folder(int *out_fd, struct err *err)
{
    return folder_make_at(AT_FDCWD, STATE_TRACES, 0700, out_fd, err);
}

int traces_serve_open(struct exchange *x, struct err *err)
{
    OWNED_FD folder_fd = -1;
    if (open_folder(&folder_fd, err) < 0)
        return -1;

    struct trace_name name = trace_name_of(&x->request.sandbox, x->request.serial);
    int access = x->request.flag ? O_RDWR | O_APPEND | O_CREAT : O_RDONLY;
    x->reply_fd = openat(folder_fd, name.text, access | O_NOFOLLOW | O_CLOEXEC, 0600);
    return x->reply_fd < 0 ? err_from_errno(err, "open " STATE_TRACES "/%s", name.text) : 0;
}

int traces_serve_remove(struct exchange *x, struct err *err)
{
    OWNED_FD folder_fd = -1;
    if (open_folder(&folder_fd, err) < 0)
        return -1;

    struct trace_name name = trace_name_of(&x->request.sandbox, x->request.serial);
    if (unlinkat(folder_fd, name.text, 0) < 0 && errno != ENOENT)
        return err_from_errno(err, "remove " STATE_TRACES "/%s", name.text);
    return 0;
}

/* It makes nothing, so that a daemon can start on a full disk. */
int traces_serve_list(struct exchange *x, struct err *err)
{
    OWNED_FD folder_fd = open(STATE_TRACES, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    OWNED_DIR *listing = folder_fd < 0 ? NULL : folder_list(folder_fd);
    if (!listing && errno != ENOENT)
        return err_from_errno(err, "list " STATE_TRACES);

    OWNED_BUF files = {0};
    for (const struct dirent *entry; listing && (entry = folder_next(listing));) {
        struct trace_file file;
        struct stat status;
        memset(&file, 0, sizeof(file));
        if (!trace_name_parse(entry->d_name, &file) ||
            fstatat(folder_fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISREG(status.st_mode))
            continue;
        file.bytes = (uint64_t)status.st_size;
        file.modified_ms = status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1000000;
        buf_append(&files, &file, sizeof(file));
    }
    return exchange_reply_with_file(x, &files, err);
}
