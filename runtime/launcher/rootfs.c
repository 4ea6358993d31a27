/*
 * The mount namespace belongs to the launcher's user namespace, so no capability inside the sandbox
 * can change a mount. The sandbox's files are hostile, but none of its processes is alive now: once
 * a mount point is known to be a plain folder, it stays one.
 */
#include "runtime/launcher/rootfs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/launcher/nesting.h"
#include "runtime/launcher/overlays.h"
#include "runtime/launcher/vm.h"
#include "runtime/launcher/volumes.h"
#include "runtime/namespace/first.h"
#include "runtime/namespace/mounts.h"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static int mount_dev(const struct rootfs *rootfs, struct err *err)
{
    /* A memory cgroup counts what is in /dev/shm. */
    const struct launcher_facts *facts = &rootfs->launcher->facts;
    struct first_dev dev = {
        .binds = facts->rootless,
        .size_bytes = facts->limits_memory ? 0 : rootfs->memory_bytes,
        .terminal_group = rootfs->range->root_gid + (facts->rootless ? 0 : FIRST_TERMINAL_GROUP),
    };
    return first_mount_dev(&dev, err);
}

/*
 * Lays a file from /dev's tmpfs over the image's, so that what is particular to this instance stays
 * out of its layers. Where the image has a link or nothing, that is left.
 */
static int cover_file(const char *path, const char *content, struct err *err)
{
    struct stat info;
    OWNED_FD target_fd =
        fd_open_resolved(AT_FDCWD, path, O_PATH, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    if (target_fd < 0 || fstat(target_fd, &info) < 0 || !S_ISREG(info.st_mode))
        return 0;

    char source[64];
    snprintf(source, sizeof(source), "dev/.%s", basename(path));
    OWNED_FD fd = open(source, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0 || fd_write_all(fd, span_of_string(content)) < 0)
        return err_from_errno(err, "write /%s", path);

    OWNED_FD tree_fd = open_tree(fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    if (tree_fd < 0 || move_mount(tree_fd, "", target_fd, "",
                                  MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return err_from_errno(err, "mount /%s", path);
    return 0;
}

static int name_host(const char *name, struct err *err)
{
    char text[256];
    snprintf(text, sizeof(text), "%s\n", name);
    if (cover_file("etc/hostname", text, err) < 0)
        return -1;
    snprintf(text, sizeof(text),
             "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t%s\n",
             name);
    return cover_file("etc/hosts", text, err);
}

/* What is dangerous in /proc is root's alone, and the host's root has no id in the sandbox. */
static int mount_proc(bool nests, struct err *err)
{
    if (mount_point_make("proc", err) < 0)
        return -1;
    if (mount_new("proc", "proc", INERT, NULL, err) < 0)
        return err->errnum != EPERM
                   ? -1
                   : err_set(err, ERR_UNSUPPORTED,
                             "Parts of /proc are hidden here, so the kernel gives "
                             "sandboxes none. Run the container with --privileged.");
    /* The kernel gives containers a /proc of their own only while no part of ours is covered. */
    if (nests)
        return 0;
    if (mount_bind("proc/sys", "proc/sys", 0, MOUNT_READ_ONLY, err) < 0)
        return -1;
    /* Rootless, it would list the user's keys. */
    return mount_bind("dev/null", "proc/keys", 0, MOUNT_READ_ONLY, err) < 0 && err->errnum != ENOENT
               ? -1
               : 0;
}

static int build_for_vm(const struct rootfs *rootfs, struct err *err)
{
    /* The guest mounts its own on these. */
    if (mount_point_make("proc", err) < 0 || mount_point_make("sys", err) < 0 ||
        volumes_mount(rootfs, err) < 0)
        return -1;
    if (vm_wrap_root(err) < 0 || mount_dev(rootfs, err) < 0 || mount_proc(false, err) < 0)
        return -1;
    if (mount_setattr(AT_FDCWD, ".", 0, &MOUNT_READ_ONLY, sizeof(struct mount_attr)) < 0)
        return err_from_errno(err, "make the root read-only");
    return 0;
}

int rootfs_build(const struct rootfs *rootfs, enum usr_access *out_usr_access, struct err *err)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return err_from_errno(err, "make the mounts private");
    if (overlays_mount(rootfs, out_usr_access, err) < 0)
        return -1;
    if (mount_dev(rootfs, err) < 0 || name_host(rootfs->sandbox->text, err) < 0)
        return -1;
    if (rootfs->is_vm)
        return build_for_vm(rootfs, err);
    if (mount_proc(rootfs->nests, err) < 0 || (rootfs->nests && nesting_mount(rootfs, err) < 0))
        return -1;
    return volumes_mount(rootfs, err);
}

static bool shows_hierarchy(const struct rootfs *rootfs, int index)
{
    const struct cgroup_tree *tree = &rootfs->launcher->cgroups;
    unsigned version = rootfs->launcher->facts.cgroup_version;
    if (tree->hierarchies[index].sandboxes_fd < 0 || (index == HIERARCHY_V2) == (version == 1))
        return false;
    return rootfs->nests ? cgroup_is_delegated(tree, index)
                         : version > 0 && index != HIERARCHY_DEVICES;
}

/* A part of /dev's tmpfs, since each superblock adds to every memory cgroup of the host. */
static int mount_hierarchies_folder(struct err *err)
{
    struct mount_attr inert = {.attr_set =
                                   MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC};
    return mount_point_make("dev/.cgroup", err)
               ?: mount_bind("dev/.cgroup", "sys/fs/cgroup", 0, inert, err);
}

/* The sandbox's own cgroup, read-only: Java, Node and Go size themselves by it. Or its nest. */
static int mount_cgroups(const struct rootfs *rootfs, struct err *err)
{
    bool is_v1 = rootfs->launcher->facts.cgroup_version == 1;
    if (is_v1 && mount_hierarchies_folder(err) < 0)
        return -1;

    for (int index = 0; index < HIERARCHY_COUNT; index++) {
        if (!shows_hierarchy(rootfs, index))
            continue;

        char source[PATH_MAX + 64];
        char target[64];
        snprintf(source, sizeof(source), "%s/" CGROUP_SANDBOXES "/%s%s",
                 rootfs->launcher->cgroups.hierarchies[index].path, rootfs->sandbox->text,
                 rootfs->nests ? CGROUP_NEST : "");
        snprintf(target, sizeof(target), "sys/fs/cgroup/%s", hierarchy_name(index));
        if (is_v1 && mkdir(target, 0755) < 0)
            return err_from_errno(err, "create /%s", target);
        if (mount_bind(source, target, 0, rootfs->nests ? MOUNT_AS_IT_IS : MOUNT_READ_ONLY, err) <
            0)
            return -1;
    }
    return 0;
}

static int mount_sys(const struct rootfs *rootfs, struct err *err)
{
    if (mount_point_make("sys", err) < 0)
        return -1;
    /* Where parts of the host's are hidden, the kernel refuses. Programs manage without. */
    if (mount_new("sysfs", "sys", INERT | (rootfs->nests ? 0 : MS_RDONLY), NULL, err) < 0)
        return err->errnum == EPERM ? 0 : -1;
    return mount_cgroups(rootfs, err);
}

int rootfs_enter(const struct rootfs *rootfs, struct err *err)
{
    if (!rootfs->is_vm && mount_sys(rootfs, err) < 0)
        return -1;
    /* This stacks the old root on the new one, where it can be taken off. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return err_from_errno(err, "change to the new root");
    umask(022);
    return 0;
}
