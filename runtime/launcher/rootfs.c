/*
 * The root is two overlays: the image's skeleton, and the host's /usr. Both keep their changes in
 * the sandbox's folder. For the system service every layer is idmapped, so what is on the disk has
 * the ids that the sandbox sees, whichever range it gets.
 *
 * The mount namespace belongs to the launcher's user namespace, so no capability inside the sandbox
 * can change a mount. The sandbox's files are hostile, but none of its processes is alive now: once
 * a mount point is known to be a plain folder, it stays one.
 */
#include "runtime/launcher/rootfs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <linux/securebits.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/launcher/volumes.h"
#include "runtime/storage/tree.h"

/* Relative paths, so that the sandbox's /proc/mounts names nothing of the host. */
#define STAGE_IMAGE STATE_STAGE "/image"
#define STAGE_HOST_USR STATE_STAGE "/usr"
#define STAGE_OWN STATE_STAGE "/own"
#define STAGE_ROOT STATE_STAGE "/root"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define TTY_GROUP 5
#define TERMINALS_MAX 128

int rootfs_prepare_stage(struct err *err)
{
    static const char *const folders[] = {STATE_STAGE, STAGE_IMAGE, STAGE_HOST_USR, STAGE_OWN,
                                          STAGE_ROOT};
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
        if (mkdir(folders[i], 0700) < 0 && errno != EEXIST)
            return err_from_errno(err, "create the folder %s", folders[i]);
    return 0;
}

bool rootfs_is_untouched(const struct storage *storage, const struct sandbox_id *id)
{
    static const char *const uppers[] = {"root", "usr"};
    for (size_t i = 0; i < ARRAY_LENGTH(uppers); i++) {
        char path[64];
        snprintf(path, sizeof(path), "%s/%s", id->text, uppers[i]);
        OWNED_FD fd = openat(storage->sandboxes_fd, path, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
        if (listing ? folder_next(listing) != NULL : errno != ENOENT)
            return false;
    }
    return true;
}

static int mount_new(const char *type, const char *target, unsigned long flags, const char *options,
                     struct err *err)
{
    if (mount(type, target, type, flags, options) < 0)
        return err_from_errno(err, "mount %s on %s", type, target);
    return 0;
}

static int mount_bind(const char *source, const char *target, unsigned tree_flags,
                      struct mount_attr attributes, struct err *err)
{
    OWNED_FD fd = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | tree_flags);
    if (fd < 0 ||
        mount_setattr(fd, "", AT_EMPTY_PATH | tree_flags, &attributes, sizeof(attributes)) < 0 ||
        move_mount(fd, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return err_from_errno(err, "mount %s on %s", source, target);
    return 0;
}

static const struct mount_attr as_it_is = {0};
static const struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID};

static int stage_layer(const struct rootfs *rootfs, const char *source, const char *target,
                       struct err *err)
{
    struct mount_attr idmapped = {.attr_set = MOUNT_ATTR_IDMAP,
                                  .userns_fd = (uint64_t)rootfs->user_namespace_fd};
    return mount_bind(source, target, 0, rootfs->launcher->facts.rootless ? as_it_is : idmapped,
                      err);
}

/* Makes `path` a plain folder, in place of whatever else the image or the sandbox put there. */
static int make_mount_point(const char *path, struct err *err)
{
    struct stat info;
    if (lstat(path, &info) == 0 && S_ISDIR(info.st_mode))
        return 0;
    if ((unlink(path) < 0 && errno != ENOENT) || mkdir(path, 0755) < 0)
        return err_from_errno(err, "make %s a folder", path);
    return 0;
}

/* `name` is the upper layer's, in the sandbox's folder. */
static int mount_overlay(const struct rootfs *rootfs, const char *name, const char *lower,
                         const char *target, struct err *err)
{
    char upper[64];
    char work[64];
    snprintf(upper, sizeof(upper), STAGE_OWN "/%s", name);
    snprintf(work, sizeof(work), STAGE_OWN "/%s-work", name);
    if ((mkdir(upper, 0755) < 0 && errno != EEXIST) || mkdir(work, 0700) < 0)
        return err_from_errno(err, "create the layer %s", name);

    /* Without `volatile`, unmounting would sync the whole filesystem. The daemon flushes instead.
     */
    char options[512];
    snprintf(options, sizeof(options),
             "lowerdir=%s,upperdir=%s,workdir=%s,volatile,index=off,metacopy=off,%s", lower, upper,
             work, rootfs->launcher->facts.rootless ? "userxattr" : "redirect_dir=on");
    return mount_new("overlay", target, MS_NOATIME | MS_NODEV, options, err);
}

/* Takes away what an overlay usually leaves there, without the child that tree_remove() needs. */
static void clear_usual_work(int own_fd, const char *name)
{
    static const char *const folders[] = {"work/incompat/volatile", "work/incompat", "work", "."};
    struct open_how how = {.flags = O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++) {
        char path[64];
        snprintf(path, sizeof(path), "%s/%s", name, folders[i]);
        OWNED_FD fd = (int)syscall(SYS_openat2, own_fd, path, &how, sizeof(how));
        OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
        for (const struct dirent *entry; listing && (entry = folder_next(listing));)
            unlinkat(fd, entry->d_name, entry->d_type == DT_DIR ? AT_REMOVEDIR : 0);
    }
}

/* A volatile overlay leaves a mark in its work folder that refuses the next mount. */
static int clear_work_folders(const char *own_path, struct err *err)
{
    static const char *const names[] = {"root-work", "usr-work"};
    OWNED_FD own_fd = open(own_path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (own_fd < 0)
        return err_from_errno(err, "open %s", own_path);

    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (faccessat(own_fd, names[i], F_OK, AT_EACCESS) < 0)
            continue;
        clear_usual_work(own_fd, names[i]);
        if (unlinkat(own_fd, names[i], AT_REMOVEDIR) < 0 && tree_remove(own_fd, names[i], err) < 0)
            return -1;
    }
    return 0;
}

static int stage_layers(const struct rootfs *rootfs, enum usr_access *out_usr_access,
                        struct err *err)
{
    char image[64];
    char own[PATH_MAX];
    snprintf(image, sizeof(image), STATE_IMAGES "/%s", rootfs->image->text);
    snprintf(own, sizeof(own), "%s/%s", rootfs->launcher->storage->sandboxes_path,
             rootfs->sandbox->text);
    if (clear_work_folders(own, err) < 0)
        return -1;
    if (stage_layer(rootfs, image, STAGE_IMAGE, err) < 0 ||
        stage_layer(rootfs, own, STAGE_OWN, err) < 0)
        return err->errnum != EINVAL
                   ? -1
                   : err_set(
                         err, ERR_UNSUPPORTED,
                         "The state folder's filesystem has no idmapped mounts. Put it on ext4, "
                         "XFS or btrfs, with Linux 5.19 or later.");

    /* Some filesystems can't be idmapped, and a user can't look below the mounts inside /usr. */
    if (stage_layer(rootfs, "/usr", STAGE_HOST_USR, err) == 0)
        *out_usr_access = rootfs->launcher->facts.rootless ? USR_ADD_ONLY : USR_WRITABLE;
    else if (err->errnum == EINVAL)
        *out_usr_access = USR_READ_ONLY;
    else
        return -1;
    return 0;
}

static int mount_layers(const struct rootfs *rootfs, enum usr_access usr_access, struct err *err)
{
    if (mount_overlay(rootfs, "root", STAGE_IMAGE "/root", STAGE_ROOT, err) < 0 ||
        make_mount_point(STAGE_ROOT "/usr", err) < 0)
        return -1;
    if (usr_access == USR_READ_ONLY)
        return mount_bind("/usr", STAGE_ROOT "/usr", AT_RECURSIVE, read_only, err);
    return mount_overlay(rootfs, "usr", STAGE_IMAGE "/usr:" STAGE_HOST_USR, STAGE_ROOT "/usr", err);
}

static int add_device(const struct rootfs *rootfs, const char *host_path, dev_t number,
                      struct err *err)
{
    const char *path = host_path + 1;
    bool rootless = rootfs->launcher->facts.rootless;
    if (mknod(path, (rootless ? S_IFREG : S_IFCHR) | 0666, number) < 0)
        return err_from_errno(err, "create %s", host_path);
    return rootless ? mount_bind(host_path, path, 0, as_it_is, err) : 0;
}

static int mount_dev(const struct rootfs *rootfs, struct err *err)
{
    static const struct {
        const char *path;
        unsigned major, minor;
    } devices[] = {{"/dev/null", 1, 3},   {"/dev/zero", 1, 5},    {"/dev/full", 1, 7},
                   {"/dev/random", 1, 8}, {"/dev/urandom", 1, 9}, {"/dev/tty", 5, 0}};
    static const char *const links[][2] = {
        {"dev/fd", "/proc/self/fd"},       {"dev/stdin", "/proc/self/fd/0"},
        {"dev/stdout", "/proc/self/fd/1"}, {"dev/stderr", "/proc/self/fd/2"},
        {"dev/ptmx", "pts/ptmx"},
    };

    /* /dev/shm is a folder in it, to save a superblock. A memory cgroup counts what is there. */
    char options[128] = "mode=755";
    if (!rootfs->launcher->facts.limits_memory)
        snprintf(options, sizeof(options), "mode=755,size=%" PRIu64, rootfs->memory_bytes);
    if (make_mount_point("dev", err) < 0 || mount_new("tmpfs", "dev", MS_NOSUID, options, err) < 0)
        return -1;

    for (size_t i = 0; i < ARRAY_LENGTH(devices); i++)
        if (add_device(rootfs, devices[i].path, makedev(devices[i].major, devices[i].minor), err) <
            0)
            return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(links); i++)
        if (symlink(links[i][1], links[i][0]) < 0)
            return err_from_errno(err, "create /%s", links[i][0]);
    if (mkdir("dev/shm", 01777) < 0 || mkdir("dev/pts", 0755) < 0)
        return err_from_errno(err, "create folders in /dev");

    gid_t group = rootfs->range->root_gid + (rootfs->launcher->facts.rootless ? 0 : TTY_GROUP);
    snprintf(options, sizeof(options), "ptmxmode=666,mode=620,gid=%u,max=%d", group, TERMINALS_MAX);
    return mount_new("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, options, err);
}

/*
 * Lays a file from /dev's tmpfs over the image's, so that what is particular to this instance stays
 * out of its layers. Where the image has a link or nothing, that is left.
 */
static int cover_file(const char *path, const char *content, struct err *err)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    struct stat info;
    OWNED_FD target_fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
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
static int mount_proc(struct err *err)
{
    if (make_mount_point("proc", err) < 0)
        return -1;
    if (mount_new("proc", "proc", INERT, NULL, err) < 0)
        return err->errnum != EPERM
                   ? -1
                   : err_set(err, ERR_UNSUPPORTED,
                             "Parts of /proc are hidden here, so the kernel gives "
                             "sandboxes none. Run the container with --privileged.");
    if (mount_bind("proc/sys", "proc/sys", 0, read_only, err) < 0)
        return -1;
    /* Rootless, it would list the user's keys. */
    return mount_bind("dev/null", "proc/keys", 0, read_only, err) < 0 && err->errnum != ENOENT ? -1
                                                                                               : 0;
}

int rootfs_build(const struct rootfs *rootfs, enum usr_access *out_usr_access, struct err *err)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return err_from_errno(err, "make the mounts private");
    if (stage_layers(rootfs, out_usr_access, err) < 0)
        return -1;

    /* An overlay acts as whoever mounted it. That must be an id that the upper layer maps, or it
     * comes up read-only; and it still needs our capabilities. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
        return err_from_errno(err, "keep capabilities across a change of id");
    setfsuid(rootfs->range->root_uid);
    setfsgid(rootfs->range->root_gid);
    umask(0);

    if (mount_layers(rootfs, *out_usr_access, err) < 0)
        return -1;
    if (chdir(STAGE_ROOT) < 0)
        return err_from_errno(err, "enter the new root");
    if (mount_dev(rootfs, err) < 0 || name_host(rootfs->sandbox->text, err) < 0 ||
        mount_proc(err) < 0)
        return -1;
    return volumes_mount(rootfs, err);
}

/* The sandbox's own cgroup, read-only: Java, Node and Go size themselves by it. */
static int mount_cgroups(const struct rootfs *rootfs, struct err *err)
{
    const struct cgroup_tree *tree = &rootfs->launcher->cgroups;
    unsigned version = rootfs->launcher->facts.cgroup_version;
    if (version == 1 && mount_new("tmpfs", "sys/fs/cgroup", INERT, "mode=755,size=4k", err) < 0)
        return -1;

    for (int index = 0; version > 0 && index < HIERARCHY_COUNT; index++) {
        if (tree->hierarchies[index].sandboxes_fd < 0 || (index == HIERARCHY_V2) != (version == 2))
            continue;

        char source[PATH_MAX + 64];
        char target[64];
        snprintf(source, sizeof(source), "%s/" CGROUP_SANDBOXES "/%s",
                 tree->hierarchies[index].path, rootfs->sandbox->text);
        snprintf(target, sizeof(target), "sys/fs/cgroup/%s",
                 version == 2 ? "" : controller_name((enum controller)index));
        if (version == 1 && mkdir(target, 0755) < 0)
            return err_from_errno(err, "create /%s", target);
        if (mount_bind(source, target, 0, read_only, err) < 0)
            return -1;
    }
    return 0;
}

static int mount_sys(const struct rootfs *rootfs, struct err *err)
{
    if (make_mount_point("sys", err) < 0)
        return -1;
    /* Where parts of the host's are hidden, the kernel refuses. Programs manage without. */
    if (mount_new("sysfs", "sys", INERT | MS_RDONLY, NULL, err) < 0)
        return err->errnum == EPERM ? 0 : -1;
    return mount_cgroups(rootfs, err);
}

int rootfs_enter(const struct rootfs *rootfs, struct err *err)
{
    if (mount_sys(rootfs, err) < 0)
        return -1;
    /* This stacks the old root on the new one, where it can be taken off. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return err_from_errno(err, "change to the new root");
    umask(022);
    return 0;
}
