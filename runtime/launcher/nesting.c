#include "runtime/launcher/nesting.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/embedded.h"
#include "runtime/base/fd.h"
#include "runtime/namespace/child.h"
#include "runtime/namespace/mounts.h"

#define STORAGE_MOUNT_POINT "var/lib/containers"
#define SCRIPTS_FOLDER "dev/.paddock"

extern const struct embedded nesting_files[];

int nesting_make_storage(const struct storage *storage, const struct sandbox_id *id,
                         struct err *err)
{
    char path[64];
    snprintf(path, sizeof(path), "%s/" STORAGE_CONTAINERS, id->text);
    mode_t old_mask = umask(0);
    int result = mkdirat(storage->sandboxes_fd, path, 0755);
    umask(old_mask);
    return result < 0 && errno != EEXIST ? err_from_errno(err, "create the containers' folder") : 0;
}

static int open_own_namespace(const char *kind, int *out_fd, struct err *err)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/ns/%s", kind);
    *out_fd = open(path, O_RDONLY | O_CLOEXEC);
    return *out_fd < 0 ? err_from_errno(err, "open %s", path) : 0;
}

/* Only the parent namespace can write the maps, and only those of a process that is dumpable. */
static int run_nest_holder(int socket_fd, void *context UNUSED, struct err *err)
{
    OWNED_FD fd = -1;
    if (fd_arrange(&socket_fd, 1) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0 ||
        open_own_namespace("user", &fd, err) < 0 || child_signal_fds(0, &fd, 1, err) < 0)
        return 0;
    child_hold(0);
    return 0;
}

/* Each line of a map must lie within one line of its parent's. */
static int map_same_ids(const struct ids *ids, pid_t pid, const char *name, struct id_span shared,
                        struct err *err)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    if (ids->scheme == IDS_SHARED)
        return file_printf_at(AT_FDCWD, path, err, "0 0 1\n1 1 %u", shared.count);
    return file_printf_at(AT_FDCWD, path, err, "0 0 %u",
                          ids->scheme == IDS_OWN ? IDS_PER_SANDBOX : 1);
}

int nesting_enter_new(const struct ids *ids, int *out_user_namespace_fd, struct err *err)
{
    struct child holder;
    if (child_start(CLONE_NEWUSER, run_nest_holder, NULL, &holder, err) < 0)
        return err_wrap(err, "create a second user namespace");
    OWNED_FD fd = -1;
    bool is_mapped = child_await_fds(holder.socket_fd, &fd, 1, err) >= 0 &&
                     map_same_ids(ids, holder.pid, "uid_map", ids->subuids, err) == 0 &&
                     map_same_ids(ids, holder.pid, "gid_map", ids->subgids, err) == 0;
    child_release(&holder);
    waitpid(holder.pid, NULL, 0);
    if (!is_mapped)
        return -1;

    if (setns(fd, CLONE_NEWUSER) < 0)
        return err_from_errno(err, "enter the second user namespace");
    *out_user_namespace_fd = fd_take(&fd);
    return 0;
}

/*
 * An overlay can't be the upper layer of another, so this is the folder as it is on the disk. Its
 * flags get locked, and BuildKit fails on those that it doesn't expect. It needs no `nodev`, since
 * nothing that writes there can make a device.
 */
static int mount_storage(const struct rootfs *rootfs, struct err *err)
{
    struct mount_attr idmapped = {.attr_set = MOUNT_ATTR_IDMAP,
                                  .attr_clr =
                                      MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC,
                                  .userns_fd = (uint64_t)rootfs->user_namespace_fd};
    char source[PATH_MAX];
    snprintf(source, sizeof(source), "%s/%s/" STORAGE_CONTAINERS,
             rootfs->launcher->storage->sandboxes_path, rootfs->sandbox->text);
    if (mount_point_make("var", err) < 0 || mount_point_make("var/lib", err) < 0 ||
        mount_point_make(STORAGE_MOUNT_POINT, err) < 0)
        return -1;
    return mount_bind(source, STORAGE_MOUNT_POINT, AT_SYMLINK_NOFOLLOW,
                      rootfs->launcher->facts.rootless ? MOUNT_AS_IT_IS : idmapped, err);
}

static int write_script(const char *path, const char *name, struct err *err)
{
    OWNED_FD fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);
    if (fd < 0 || fd_write_all(fd, embedded_find(nesting_files, name)) < 0)
        return err_from_errno(err, "write /%s", path);
    return 0;
}

int nesting_mount(const struct rootfs *rootfs, struct err *err)
{
    if (mount_storage(rootfs, err) < 0 || mount_point_make(SCRIPTS_FOLDER, err) < 0 ||
        mount_point_make(SCRIPTS_FOLDER "/bin", err) < 0 ||
        write_script(SCRIPTS_FOLDER "/dockerd", "nesting_dockerd.sh", err) < 0)
        return -1;
    return write_script(SCRIPTS_FOLDER "/bin/runc", "nesting_runc.sh", err);
}

struct maker {
    const struct rootfs *rootfs;
    int user_namespace_fd;
};

/* A cgroup namespace has its root where its maker is, and no mount inside shows what is above. */
static int run_maker(int socket_fd, void *context, struct err *err)
{
    const struct maker *maker = context;
    const struct launcher *launcher = maker->rootfs->launcher;
    if (cgroup_nest_enter(&launcher->cgroups, maker->rootfs->sandbox, err) < 0)
        return -1;
    if (setns(maker->user_namespace_fd, CLONE_NEWUSER) < 0 ||
        unshare(CLONE_NEWNS | CLONE_NEWCGROUP) < 0)
        return err_from_errno(err, "create the jobs' mount and cgroup namespaces");

    /* Runtimes insist on finding cgroups, even where they may make none. A job could do the same.
     */
    if (!cgroup_is_delegated(&launcher->cgroups, HIERARCHY_V2) &&
        launcher->facts.cgroup_version == 0)
        mount("cgroup2", "/sys/fs/cgroup", "cgroup2", MS_RDONLY, NULL);

    int fds[2];
    if (open_own_namespace("mnt", &fds[0], err) < 0 ||
        open_own_namespace("cgroup", &fds[1], err) < 0)
        return -1;
    return child_signal_fds(socket_fd, fds, ARRAY_LENGTH(fds), err);
}

int nesting_make_namespaces(const struct rootfs *rootfs, int init_fds[INIT_FD_COUNT],
                            struct err *err)
{
    struct maker maker = {rootfs, init_fds[INIT_FD_NEST]};
    OWNED_CHILD child = CHILD_NONE;
    if (child_start(0, run_maker, &maker, &child, err) < 0)
        return -1;
    int result = child_await_fds(child.socket_fd, &init_fds[INIT_FD_NEST + 1], 2, err);
    waitpid(child.pid, NULL, 0);
    return result < 0 ? -1 : 0;
}
