/* What lies over the host's /usr. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/image/host_files.h"
#include "runtime/image/host_plan.h"

/* Each level holds a descriptor. A folder deeper than this is hidden rather than walked. */
#define DEPTH_MAX 128

/* clang-format off */
/* Package managers keep settings in /usr too. Scrubbed copies cover them. */
static const char *const configuration[] = {
    "usr/etc/npmrc", "usr/local/etc/npmrc", "usr/pip.conf", "usr/local/pip.conf", NULL,
};

/*
 * Rootless, the host's folders belong to an id that the sandbox doesn't have, so nothing can be
 * made in them. A merged folder has the owner of its top layer, and these become the sandbox's.
 */
static const char *const install_folders[] = {
    "usr/bin", "usr/sbin", "usr/etc", "usr/include", "usr/libexec", "usr/src",
    "usr/lib/node_modules/@*", "usr/lib/pkgconfig", "usr/lib/python3*/*-packages/__pycache__",
    "usr/lib64/python3*/*-packages/__pycache__", "usr/share/doc", "usr/share/man/man?",
    "usr/local/*/*", "usr/local/lib*/node_modules/@*",
    "usr/local/lib*/python3*/*-packages/__pycache__", "usr/local/lib*/*-linux-*/perl/*",
    "usr/local/lib*/R/site-library", "usr/local/lib*/ruby/gems/*/*", "usr/local/share/*/*",
    NULL,
};
/* clang-format on */

struct usr_walk {
    struct plan *plan;
    struct err *err;
    char path[PATH_MAX]; /* of the entry in hand */

    /* The folders on the way to it, from /usr down. */
    size_t depth;
    struct {
        size_t path_length;
        mode_t mode;
    } parents[DEPTH_MAX];
};

static void hide(struct usr_walk *walk)
{
    for (size_t i = 1; i < walk->depth; i++) {
        char *slash = &walk->path[walk->parents[i].path_length];
        *slash = '\0';
        plan_add_folder(walk->plan, walk->path, host_files_folder_mode(walk->parents[i].mode));
        *slash = '/';
    }
    plan_add(walk->plan, PLAN_WHITEOUT, walk->path, 0, span_of_string(""));
}

static int walk_folder(struct usr_walk *walk, int parent_fd, const char *name, mode_t mode);

static int walk_entry(struct usr_walk *walk, int dir_fd, const char *name)
{
    struct stat status;
    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0)
        return errno == ENOENT ? 0 : err_from_errno(walk->err, "look at /%s", walk->path);

    bool is_folder = S_ISDIR(status.st_mode);
    if (!host_files_is_public(status.st_mode) ||
        (is_folder &&
         (walk->depth == DEPTH_MAX || strlen(walk->path) + NAME_MAX + 2 > sizeof(walk->path)))) {
        hide(walk);
        return 0;
    }
    return is_folder ? walk_folder(walk, dir_fd, name, status.st_mode) : 0;
}

/* An entry that is missed would be exposed, so every error ends the walk. */
static int walk_folder(struct usr_walk *walk, int parent_fd, const char *name, mode_t mode)
{
    OWNED_FD fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    OWNED_DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        return errno == ENOENT ? 0 : err_from_errno(walk->err, "list /%s", walk->path);
    fd_take(&fd);

    size_t length = strlen(walk->path);
    walk->parents[walk->depth].path_length = length;
    walk->parents[walk->depth++].mode = mode;
    walk->path[length] = '/';

    for (const struct dirent *entry; errno = 0, (entry = folder_next(listing));) {
        if (entry->d_type == DT_LNK)
            continue;
        memcpy(walk->path + length + 1, entry->d_name, strlen(entry->d_name) + 1);
        if (walk_entry(walk, dirfd(listing), entry->d_name) < 0)
            return -1;
    }

    walk->path[length] = '\0';
    walk->depth--;
    return errno == 0 ? 0 : err_from_errno(walk->err, "list /%s", walk->path);
}

static int add_whiteouts(int host_fd, struct plan *plan, struct err *err)
{
    /*
     * An overlay shows what lies under the mounts in its layers, not what is mounted. So does a
     * clone of the one mount. A caller that may not clone it can't mount the overlay either.
     */
    OWNED_FD fd = (int)syscall(SYS_open_tree, host_fd, "usr", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (fd < 0)
        fd = openat(host_fd, "usr", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "open the host's /usr");

    struct usr_walk walk = {.plan = plan, .err = err, .path = "usr"};
    return walk_folder(&walk, fd, ".", 0);
}

int host_plan_usr(int host_fd, bool rootless, struct plan *plan, struct err *err)
{
    if (host_files_add(host_fd, configuration, HOST_FILES_SCRUBBED, plan, err) < 0)
        return -1;
    return rootless ? host_files_add(host_fd, install_folders, HOST_FILES_FOLDERS, plan, err)
                    : add_whiteouts(host_fd, plan, err);
}
