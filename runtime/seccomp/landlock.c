#include "runtime/seccomp/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/fd.h"

/* All rights of Landlock's first version. It lacks truncating, which the filters see to. */
#define ALL_RIGHTS ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define READ_RIGHTS (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define OWN_RIGHTS                                                               \
    (READ_RIGHTS | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG | \
     LANDLOCK_ACCESS_FS_REMOVE_FILE)
#define BRANCH_RIGHTS (LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_REMOVE_DIR)

/* Linux 6.7's, which is newer than the headers that we build with. */
#define TCP_VERSION 4
#define TCP_RIGHTS 3 /* LANDLOCK_ACCESS_NET_BIND_TCP and _CONNECT_TCP */
/* Linux 6.12's. An abstract socket, such as an X server's, has no file that could keep us out. */
#define SCOPES_VERSION 6
#define SCOPES 3 /* LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET and _SIGNAL */

/* An older kernel takes it whole, as long as the members that it doesn't know are 0. */
struct handled_rights {
    uint64_t files;
    uint64_t network;
    uint64_t scopes;
};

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

static int allow_folder(int ruleset_fd, const struct landlock_folder *folder, struct err *err)
{
    OWNED_FD fd = open(folder->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {
        .allowed_access = (folder->is_writable ? OWN_RIGHTS : READ_RIGHTS) |
                          (folder->may_branch ? BRANCH_RIGHTS : 0),
        .parent_fd = fd,
    };
    if (fd >= 0 &&
        syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
        return err_from_errno(err, "add %s to the Landlock rules", folder->path);
    return 0;
}

static int allow_resolver(int ruleset_fd, struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(resolver_folders); i++)
        if (allow_folder(ruleset_fd, &(struct landlock_folder){.path = resolver_folders[i]}, err) <
            0)
            return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(resolver_files); i++) {
        char target[PATH_MAX];
        const char *folder = realpath(resolver_files[i], target) ? dirname(target) : "/";
        if (strcmp(folder, "/") != 0 &&
            allow_folder(ruleset_fd, &(struct landlock_folder){.path = folder}, err) < 0)
            return -1;
    }
    return 0;
}

int landlock_confine(const struct landlock_rules *rules, struct err *err)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return err_from_errno(err, "give up new privileges");

    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    /* EPERM is how the filters of some containers say that they don't know the call. */
    if (version < 0 && (errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM))
        return 0;

    struct handled_rights handled = {
        .files = ALL_RIGHTS,
        .network = version >= TCP_VERSION && !rules->may_use_tcp ? TCP_RIGHTS : 0,
        .scopes = version >= SCOPES_VERSION ? SCOPES : 0,
    };
    OWNED_FD fd = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
    if (fd < 0)
        return err_from_errno(err, "make the Landlock rules");
    for (size_t i = 0; i < rules->folder_count; i++)
        if (allow_folder(fd, &rules->folders[i], err) < 0)
            return -1;
    if (rules->may_resolve && allow_resolver(fd, err) < 0)
        return -1;
    if (syscall(SYS_landlock_restrict_self, fd, 0) < 0)
        return err_from_errno(err, "apply the Landlock rules");
    return 0;
}
