#include "runtime/gateway/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/seccomp/filter.h"

/* All rights of Landlock's first version. The seccomp filter has no truncate(), which it lacks. */
#define ALL_RIGHTS ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define READ_RIGHTS (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define OWN_RIGHTS                                                               \
    (READ_RIGHTS | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG | \
     LANDLOCK_ACCESS_FS_REMOVE_FILE)

/* Whole folders, since a rule is tied to an inode and these files are replaced by renaming. */
static const char *const resolver_folders[] = {
    "/etc",
    "/run/NetworkManager",
    "/run/resolvconf",
    "/run/systemd/resolve",
    /* The modules that nsswitch.conf names */
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/nix/store",
};
/* Each may be a link to another folder. */
static const char *const resolver_files[] = {"/etc/hosts", "/etc/nsswitch.conf",
                                             "/etc/resolv.conf"};

/* One that is missing needs no rule. */
static int allow_folder(int ruleset_fd, const char *path, uint64_t rights, struct err *err)
{
    OWNED_FD fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = fd};
    if (fd >= 0 &&
        syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
        return err_from_errno(err, "add %s to the Landlock rules", path);
    return 0;
}

static int restrict_files(struct err *err)
{
    struct landlock_ruleset_attr handled = {.handled_access_fs = ALL_RIGHTS};
    OWNED_FD fd = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
    /* EPERM is how the filters of some containers say that they don't know the call. */
    if (fd < 0 && (errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM))
        return 0;
    if (fd < 0)
        return err_from_errno(err, "make the Landlock rules");

    if (allow_folder(fd, ".", OWN_RIGHTS, err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(resolver_folders); i++)
        if (allow_folder(fd, resolver_folders[i], READ_RIGHTS, err) < 0)
            return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(resolver_files); i++) {
        OWNED char *target = realpath(resolver_files[i], NULL);
        const char *folder = target ? dirname(target) : "/";
        if (strcmp(folder, "/") != 0 && allow_folder(fd, folder, READ_RIGHTS, err) < 0)
            return -1;
    }

    if (syscall(SYS_landlock_restrict_self, fd, 0) < 0)
        return err_from_errno(err, "apply the Landlock rules");
    return 0;
}

int confine(struct err *err)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return err_from_errno(err, "give up new privileges");
    if (restrict_files(err) < 0)
        return -1;
    return seccomp_filter_load(SECCOMP_FILTER_GATEWAY, err);
}
