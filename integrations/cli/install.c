#include "integrations/cli/install.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/remote/protocol.h"
#include "runtime/base/embedded.h"
#include "runtime/base/fd.h"
#include "runtime/config/paths.h"
#include "runtime/launcher/options.h"
#include "runtime/vm/protocol.h"
#include "runtime/vm/start.h"

#define FILE_MAX_BYTES (256 * MIB)
#define PREFIX_MARK "@PREFIX@"
#define LINK_PATH INSTALL_PREFIX "/bin/paddock"
#define LINK_TARGET INSTALL_PACKAGE_PREFIX "/bin/paddock"
#define SIGNATURE "# Installed by `paddock setup`."

/* These need no quoting, in a unit or in an AppArmor profile. */
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-"

extern const struct embedded setup_files[];

/* `paddock` is last, so that a half-made installation is not found on the PATH. */
static const struct program {
    const char *folder;
    const char *name;
} programs[] = {
    {PADDOCK_LIBEXEC, LAUNCHER_PROGRAM},
    {PADDOCK_LIBEXEC, "paddockd"},
    {PADDOCK_LIBEXEC, "paddock-init"},
    {PADDOCK_LIBEXEC, "paddock-layers"},
    {PADDOCK_LIBEXEC, "paddock-gateway"},
    {PADDOCK_LIBEXEC, "paddock-edge"},
    {PADDOCK_LIBEXEC, "paddock-front"},
    {PADDOCK_LIBEXEC, "paddock-archiver"},
    {PADDOCK_LIBEXEC, "paddock-puller"},
    {PADDOCK_LIBEXEC, "paddock-fetcher"},
    {PADDOCK_LIBEXEC, REMOTE_PROGRAM},
    {PADDOCK_LIBEXEC, VM_PROGRAM},
    {PADDOCK_LIBEXEC, VM_GUEST_PROGRAM},
    {PADDOCK_LIBEXEC, VM_PRELOAD_LIBRARY},
    {"bin", "paddock"},
};

static void program_path(const struct program *program, const char *prefix, char out[PATH_MAX])
{
    snprintf(out, PATH_MAX, "%s/%s/%s", prefix, program->folder, program->name);
}

/* Whether only root can change the file, and every folder on the way to it. */
static bool belongs_to_root(const char *file)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s", file);
    for (char *end = strchr(path, '\0'); end && end > path; end = strrchr(path, '/')) {
        *end = '\0';
        struct stat status;
        if (lstat(path, &status) < 0 || status.st_uid != 0 ||
            (status.st_mode & (S_IWGRP | S_IWOTH)))
            return false;
    }
    return true;
}

bool install_find_prefix(char out_prefix[PATH_MAX])
{
    char prefix[PATH_MAX];
    char *bin = realpath("/proc/self/exe", prefix) ? strstr(prefix, "/bin/paddock") : NULL;
    if (!bin || strcmp(bin, "/bin/paddock") != 0 || prefix[strspn(prefix, PLAIN_CHARACTERS)])
        return false;
    *bin = '\0';

    for (size_t i = 0; i < ARRAY_LENGTH(programs); i++) {
        char path[PATH_MAX];
        program_path(&programs[i], prefix, path);
        if (!belongs_to_root(path))
            return false;
    }
    memcpy(out_prefix, prefix, PATH_MAX);
    return true;
}

bool install_is_newer(const char *prefix, struct timespec time)
{
    for (size_t i = 0; i < ARRAY_LENGTH(programs); i++) {
        char path[PATH_MAX];
        struct stat status;
        program_path(&programs[i], prefix, path);
        /* dpkg and CMake keep a file's mtime, but nothing can keep its ctime. */
        if (stat(path, &status) < 0 || status.st_ctim.tv_sec > time.tv_sec ||
            (status.st_ctim.tv_sec == time.tv_sec && status.st_ctim.tv_nsec > time.tv_nsec))
            return true;
    }
    return false;
}

static bool is_in_place(const char *path, struct span content, mode_t mode)
{
    struct err ignored;
    struct stat status;
    OWNED_BUF present = {0};
    return lstat(path, &status) == 0 && status.st_uid == 0 && status.st_mode == (S_IFREG | mode) &&
           file_read_at(AT_FDCWD, path, FILE_MAX_BYTES, &present, &ignored) == 0 &&
           span_equal(buf_span(&present), content);
}

/* By rename, so that a program that runs keeps its old file. */
static int install_file(const char *path, struct span content, mode_t mode, bool *changed,
                        struct err *err)
{
    if (is_in_place(path, content, mode))
        return 0;

    OWNED_FD folder_fd = -1;
    OWNED char *folder = strndup(path, (size_t)(strrchr(path, '/') - path));
    if (!folder)
        return err_no_memory(err);
    if (folder_make_path(folder, 0755, &folder_fd, err) < 0 ||
        file_replace_at(AT_FDCWD, path, content, mode, err) < 0)
        return -1;
    printf("Installed %s\n", path);
    *changed = true;
    return 0;
}

int install_programs(bool *changed, struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(programs); i++) {
        char source[PATH_MAX] = "/proc/self/exe";
        char target[PATH_MAX];
        program_path(&programs[i], INSTALL_PREFIX, target);
        bool is_self = strcmp(programs[i].name, "paddock") == 0;

        OWNED_BUF content = {0};
        if ((!is_self && paths_program(programs[i].name, source, err) < 0) ||
            file_read_at(AT_FDCWD, source, FILE_MAX_BYTES, &content, err) < 0 ||
            install_file(target, buf_span(&content), 0755, changed, err) < 0)
            return -1;
    }
    return 0;
}

int install_template(const char *name, const char *prefix, const char *path, bool *changed,
                     struct err *err)
{
    OWNED_BUF content = {0};
    const char *rest = (const char *)embedded_find(setup_files, name).data;
    if (!rest)
        return err_set(err, ERR_INTERNAL, "%s is not built into this program.", name);
    buf_append_string(&content, SIGNATURE "\n");
    for (const char *mark; (mark = strstr(rest, PREFIX_MARK)); rest = mark + strlen(PREFIX_MARK))
        buf_printf(&content, "%.*s%s", (int)(mark - rest), rest, prefix);
    buf_append_string(&content, rest);

    if (content.failed)
        return err_no_memory(err);
    return install_file(path, buf_span(&content), 0644, changed, err);
}

bool install_wrote(const char *path)
{
    struct err ignored;
    OWNED_BUF content = {0};
    return file_read_at(AT_FDCWD, path, MIB, &content, &ignored) == 0 &&
           span_starts_with(buf_span(&content), SIGNATURE);
}

int install_link_to_package(struct err *err)
{
    if (symlink(LINK_TARGET, LINK_PATH) < 0)
        return err_from_errno(err, "link " LINK_PATH " to " LINK_TARGET);
    puts("Linked " LINK_PATH " to " LINK_TARGET);
    return 0;
}

int install_remove_link(struct err *err)
{
    char target[PATH_MAX] = "";
    if (readlink(LINK_PATH, target, sizeof(target) - 1) < 0 || strcmp(target, LINK_TARGET) != 0)
        return 0;
    return install_remove(LINK_PATH, err);
}

int install_remove(const char *path, struct err *err)
{
    if (unlink(path) < 0)
        return errno == ENOENT ? 0 : err_from_errno(err, "remove %s", path);
    printf("Removed %s\n", path);
    return 0;
}

int install_remove_programs(struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(programs); i++) {
        char path[PATH_MAX];
        program_path(&programs[i], INSTALL_PREFIX, path);
        if (install_remove(path, err) < 0)
            return -1;
    }
    rmdir(INSTALL_PREFIX "/" PADDOCK_LIBEXEC);
    return 0;
}
