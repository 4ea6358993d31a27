#include "runtime/image/host_files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/image/scrub.h"

#define CONFIG_MAX_BYTES (16 * MIB)
#define DEPTH_MAX 16

/* Left out wherever they are, even if every user may read them. */
static const char *const secret_names[] = {
    "auth.conf*", "*netrc",   "private",    "*.key",     "*.p12",    "*.pfx",
    "*.jks",      "*.keytab", "*.password", "secring.*", "opasswd*", "settings*.xml",
};

struct search {
    enum host_files_way way;
    struct plan *plan;
    struct err *err;
    char path[PATH_MAX]; /* of the entry in hand */
    unsigned depth;
};

static int search_folder(struct search *search, int dir_fd, const char *pattern);

/* dpkg's files are named after packages, and those may be called anything. */
static bool is_secret_name(const struct search *search, const char *name)
{
    for (size_t i = 0; search->way == HOST_FILES_SCRUBBED && i < ARRAY_LENGTH(secret_names); i++)
        if (fnmatch(secret_names[i], name, 0) == 0)
            return true;
    return false;
}

/* What vanishes while we look, or is closed to us in spite of its mode, is just not taken. */
static int skip_or_fail(struct search *search)
{
    if (errno == ENOENT || errno == EACCES)
        return 0;
    return err_from_errno(search->err, "read the host's /%s", search->path);
}

static int add_link(struct search *search, int dir_fd, const char *name)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(dir_fd, name, target, sizeof(target));
    if (length < 0)
        return skip_or_fail(search);
    plan_add(search->plan, PLAN_LINK, search->path, 0, span_of(target, (size_t)length));
    return 0;
}

static int add_file(struct search *search, int dir_fd, const char *name, const struct stat *status)
{
    mode_t mode = status->st_mode & 0755;
    if (search->way == HOST_FILES_BULK) {
        int64_t date[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec};
        plan_add(search->plan, PLAN_COPY, search->path, mode, span_of(date, sizeof(date)));
        return 0;
    }

    OWNED_BUF original = {0};
    OWNED_BUF copy = {0};
    OWNED_FD fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fd_read_all(fd, CONFIG_MAX_BYTES, &original) < 0)
        return errno == EFBIG ? 0 : skip_or_fail(search);
    if (scrub_config(&copy, name, buf_span(&original)))
        plan_add_file(search->plan, search->path, mode, &copy);
    return 0;
}

static int add_folder(struct search *search, int dir_fd, const char *name, mode_t mode,
                      const char *rest)
{
    plan_add_folder(search->plan, search->path, host_files_folder_mode(mode));
    if ((!*rest && search->way == HOST_FILES_FOLDERS) || search->depth == DEPTH_MAX)
        return 0;

    OWNED_FD fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? skip_or_fail(search) : search_folder(search, fd, *rest ? rest : "*");
}

static int add_entry(struct search *search, int dir_fd, const char *name, const char *rest)
{
    struct stat status;
    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return skip_or_fail(search);
    if (!host_files_is_public(status.st_mode) || is_secret_name(search, name))
        return 0;

    if (S_ISDIR(status.st_mode))
        return add_folder(search, dir_fd, name, status.st_mode, rest);
    if (*rest || search->way == HOST_FILES_FOLDERS)
        return 0;
    return S_ISLNK(status.st_mode) ? add_link(search, dir_fd, name)
                                   : add_file(search, dir_fd, name, &status);
}

/* `name` has matched one part of the pattern, and `rest` is what remains of that. */
static int visit(struct search *search, int dir_fd, const char *name, const char *rest)
{
    size_t length = strlen(search->path);
    snprintf(search->path + length, sizeof(search->path) - length, "%s%s", length ? "/" : "", name);
    search->depth++;
    int result = add_entry(search, dir_fd, name, rest);
    search->depth--;
    search->path[length] = '\0';
    return result;
}

static int search_folder(struct search *search, int dir_fd, const char *pattern)
{
    char part[NAME_MAX + 1];
    const char *rest = strchrnul(pattern, '/');
    snprintf(part, sizeof(part), "%.*s", (int)(rest - pattern), pattern);
    rest += *rest == '/';
    if (!strpbrk(part, "*?["))
        return visit(search, dir_fd, part, rest);

    OWNED_DIR *listing = folder_list(dir_fd);
    if (!listing)
        return skip_or_fail(search);
    /* As in a shell, a wildcard passes over hidden names, such as the .git of etckeeper. */
    for (const struct dirent *entry; (entry = folder_next(listing));)
        if (fnmatch(part, entry->d_name, FNM_PERIOD) == 0 &&
            visit(search, dir_fd, entry->d_name, rest) < 0)
            return -1;
    return 0;
}

int host_files_add(int host_fd, const char *const *patterns, enum host_files_way way,
                   struct plan *plan, struct err *err)
{
    struct search search = {.way = way, .plan = plan, .err = err};
    for (; *patterns; patterns++)
        if (search_folder(&search, host_fd, *patterns) < 0)
            return -1;
    return 0;
}
