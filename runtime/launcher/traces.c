#include "runtime/launcher/traces.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/launcher/exchange.h"

struct file_name {
    char text[SANDBOX_ID_LENGTH + sizeof(".4294967295.jsonl")];
};

static struct file_name name_of(const struct sandbox_id *sandbox, uint32_t serial)
{
    struct file_name name;
    snprintf(name.text, sizeof(name.text), "%s.%u.jsonl", sandbox->text, serial);
    return name;
}

static bool parse_name(const char *text, struct trace_file *out_file)
{
    char copy[NAME_MAX + 1];
    snprintf(copy, sizeof(copy), "%s", text);
    char *rest = copy;
    const char *id = strsep(&rest, ".");
    const char *digits = strsep(&rest, ".");
    uint64_t serial;
    if (!rest || sandbox_id_parse(id, &out_file->sandbox) < 0 ||
        text_parse_u64(digits, &serial) < 0)
        return false;
    out_file->serial = (uint32_t)serial;
    return strcmp(name_of(&out_file->sandbox, out_file->serial).text, text) == 0;
}

static int open_folder(int *out_fd, struct err *err)
{
    return folder_make_at(AT_FDCWD, STATE_TRACES, 0700, out_fd, err);
}

int traces_serve_open(struct exchange *x, struct err *err)
{
    OWNED_FD folder_fd = -1;
    if (open_folder(&folder_fd, err) < 0)
        return -1;

    struct file_name name = name_of(&x->request.sandbox, x->request.serial);
    int access = x->request.flag ? O_RDWR | O_APPEND | O_CREAT : O_RDONLY;
    x->reply_fd = openat(folder_fd, name.text, access | O_NOFOLLOW | O_CLOEXEC, 0600);
    return x->reply_fd < 0 ? err_from_errno(err, "open " STATE_TRACES "/%s", name.text) : 0;
}

int traces_serve_remove(struct exchange *x, struct err *err)
{
    OWNED_FD folder_fd = -1;
    if (open_folder(&folder_fd, err) < 0)
        return -1;

    struct file_name name = name_of(&x->request.sandbox, x->request.serial);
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
        if (!parse_name(entry->d_name, &file) ||
            fstatat(folder_fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISREG(status.st_mode))
            continue;
        file.bytes = (uint64_t)status.st_size;
        file.modified_ms = status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1000000;
        buf_append(&files, &file, sizeof(file));
    }
    return exchange_reply_with_file(x, &files, err);
}
