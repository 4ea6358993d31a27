/*
 * On the host image the root is two overlays: the image's skeleton, and the host's /usr. On an OCI
 * image it is one, of all its layers. They keep their changes in the sandbox's folder. For the
 * system service every layer is idmapped, so what is on the disk has the ids that the sandbox sees,
 * whichever range it gets.
 */
#include "runtime/launcher/overlays.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/securebits.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/image/oci_store.h"
#include "runtime/launcher/vm.h"
#include "runtime/namespace/mounts.h"
#include "runtime/storage/tree.h"

/* Relative paths, so that the sandbox's /proc/mounts names nothing of the host. */
#define STAGE_IMAGE STATE_STAGE "/image"
#define STAGE_HOST_USR STATE_STAGE "/usr"
#define STAGE_OWN STATE_STAGE "/own"
#define STAGE_ROOT STATE_STAGE "/root"

int overlays_prepare_stage(struct err *err)
{
    static const char *const folders[] = {STATE_STAGE, STAGE_IMAGE, STAGE_HOST_USR,
                                          STAGE_OWN,   STAGE_ROOT,  STATE_STAGE "/" VM_STAGE_NAME};
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
        if (mkdir(folders[i], 0700) < 0 && errno != EEXIST)
            return err_from_errno(err, "create the folder %s", folders[i]);
    return 0;
}

bool overlays_are_untouched(const struct storage *storage, const struct sandbox_id *id)
{
    static const char *const uppers[] = {"root", "usr", STORAGE_CONTAINERS};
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

static int stage_layer(const struct rootfs *rootfs, const char *source, const char *target,
                       struct err *err)
{
    struct mount_attr idmapped = {.attr_set = MOUNT_ATTR_IDMAP,
                                  .userns_fd = (uint64_t)rootfs->user_namespace_fd};
    return mount_bind(source, target, 0,
                      rootfs->launcher->facts.rootless ? MOUNT_AS_IT_IS : idmapped, err);
}

struct upper_options {
    char text[256];
};

/* `name` is the layer's, in the sandbox's folder. `own` is where the mount call will find that. */
static int prepare_upper(const struct rootfs *rootfs, const char *name, const char *own,
                         struct upper_options *out_options, struct err *err)
{
    char upper[64];
    char work[64];
    snprintf(upper, sizeof(upper), STAGE_OWN "/%s", name);
    snprintf(work, sizeof(work), STAGE_OWN "/%s-work", name);
    if ((mkdir(upper, 0755) < 0 && errno != EEXIST) || mkdir(work, 0700) < 0)
        return err_from_errno(err, "create the layer %s", name);

    /* Without `volatile`, unmounting would sync the whole filesystem. The daemon flushes. */
    snprintf(out_options->text, sizeof(out_options->text),
             "upperdir=%s/%s,workdir=%s/%s-work,volatile,index=off,metacopy=off,%s", own, name, own,
             name, rootfs->launcher->facts.rootless ? "userxattr" : "redirect_dir=on");
    return 0;
}

static int mount_overlay(const struct rootfs *rootfs, const char *name, const char *lower,
                         const char *target, struct err *err)
{
    struct upper_options upper;
    char options[512];
    if (prepare_upper(rootfs, name, STAGE_OWN, &upper, err) < 0)
        return -1;
    snprintf(options, sizeof(options), "lowerdir=%s,%s", lower, upper.text);
    return mount_new("overlay", target, MS_NOATIME | MS_NODEV, options, err);
}

static int mount_stack(const struct rootfs *rootfs, struct err *err)
{
    struct upper_options upper;
    char stack[64];
    snprintf(stack, sizeof(stack), "image/%s", rootfs->image->text);
    if (prepare_upper(rootfs, "root", "../../own", &upper, err) < 0)
        return -1;
    if (chdir(STATE_STAGE) < 0)
        return err_from_errno(err, "enter the stage");
    if (oci_store_mount(stack, OCI_STORE_ROOT, upper.text, "root", MS_NOATIME | MS_NODEV, err) < 0)
        return -1;
    return chdir("..") < 0 ? err_from_errno(err, "leave the stage") : 0;
}

/* Takes away what an overlay usually leaves there, without the child that tree_remove() needs. */
static void clear_usual_work(int own_fd, const char *name)
{
    static const char *const folders[] = {"work/incompat/volatile", "work/incompat", "work", "."};
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++) {
        char path[64];
        snprintf(path, sizeof(path), "%s/%s", name, folders[i]);
        OWNED_FD fd = fd_open_resolved(own_fd, path, O_DIRECTORY, 0,
                                       RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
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
    bool is_oci = image_id_is_oci(rootfs->image);
    snprintf(image, sizeof(image), STATE_IMAGES "/%s",
             is_oci ? OCI_STORE_NAME : rootfs->image->text);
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
                         "XFS or btrfs, with Linux " LAUNCHER_OLDEST_LINUX " or later.");

    /* Some filesystems can't be idmapped, and a user can't look below the mounts inside /usr. */
    if (is_oci)
        *out_usr_access = USR_UNUSED;
    else if (stage_layer(rootfs, "/usr", STAGE_HOST_USR, err) == 0)
        *out_usr_access = rootfs->launcher->facts.rootless ? USR_ADD_ONLY : USR_WRITABLE;
    else if (err->errnum == EINVAL)
        *out_usr_access = USR_READ_ONLY;
    else
        return -1;
    return 0;
}

static int mount_layers(const struct rootfs *rootfs, enum usr_access usr_access, struct err *err)
{
    if (usr_access == USR_UNUSED)
        return mount_stack(rootfs, err);
    if (mount_overlay(rootfs, "root", STAGE_IMAGE "/root", STAGE_ROOT, err) < 0 ||
        mount_point_make(STAGE_ROOT "/usr", err) < 0)
        return -1;
    if (usr_access == USR_READ_ONLY)
        return mount_bind("/usr", STAGE_ROOT "/usr", AT_RECURSIVE, MOUNT_READ_ONLY, err);
    return mount_overlay(rootfs, "usr", STAGE_IMAGE "/usr:" STAGE_HOST_USR, STAGE_ROOT "/usr", err);
}

/* The kernel gives its reason only in its log. */
static int explain_refusal(struct err *err)
{
    if (err->errnum == ENODEV)
        return err_set(err, ERR_UNSUPPORTED,
                       "This kernel has no overlayfs. Run `sudo modprobe overlay`.");
    if (err->errnum != EINVAL && err->errnum != ENOSYS)
        return -1;
    return err_set(
        err, ERR_UNSUPPORTED,
        "The kernel refused the sandbox's layers (%s). Paddock needs Linux " LAUNCHER_OLDEST_LINUX
        " or later, and its state folder on a local filesystem such as ext4, XFS or btrfs: not "
        "on an overlay or NFS. `dmesg` may say more.",
        err->message);
}

int overlays_mount(const struct rootfs *rootfs, enum usr_access *out_usr_access, struct err *err)
{
    if (stage_layers(rootfs, out_usr_access, err) < 0)
        return err->errnum == ENOSYS ? explain_refusal(err) : -1;

    /* An overlay acts as whoever mounted it. That must be an id that the upper layer maps, or it
     * comes up read-only; and it still needs our capabilities. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
        return err_from_errno(err, "keep capabilities across a change of id");
    setfsuid(rootfs->range->root_uid);
    setfsgid(rootfs->range->root_gid);
    umask(0);

    if (mount_layers(rootfs, *out_usr_access, err) < 0)
        return explain_refusal(err);
    if (chdir(STAGE_ROOT) < 0)
        return err_from_errno(err, "enter the new root");
    return 0;
}
