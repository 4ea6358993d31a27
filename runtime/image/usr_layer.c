/* What lies over the host's /usr. */
#include <fcntl.h>

#include "runtime/image/host_files.h"
#include "runtime/image/host_plan.h"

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

int host_plan_usr(int host_fd, bool rootless, struct plan *plan, struct err *err)
{
    if (host_files_add(host_fd, configuration, HOST_FILES_SCRUBBED, plan, err) < 0)
        return -1;
    return rootless ? host_files_add(host_fd, install_folders, HOST_FILES_FOLDERS, plan, err)
                    : host_plan_whiteouts(host_fd, plan, err);
}

bool host_plan_usr_folder(int host_fd, struct plan *plan, const char *path)
{
    struct stat status;
    if (fstatat(host_fd, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
        status.st_mode = S_IFDIR | 0755;
    if (!S_ISDIR(status.st_mode) || !host_files_is_public(status.st_mode) ||
        plan_has(plan, path, PLAN_WHITEOUT))
        return false;
    plan_add_folder(plan, path, host_files_folder_mode(status.st_mode));
    return true;
}
