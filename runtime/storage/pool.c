#include "runtime/storage/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* After <sys/mount.h>, which some versions of glibc insist on. */
#include <linux/btrfs.h>
#include <linux/fs.h>

#include "runtime/base/fd.h"
#include "runtime/storage/loop_device.h"
#include "runtime/storage/quota.h"

#define DRAFT_NAME "pool.draft"
#define RESERVE_NAME "reserve"
#define RESERVE_BYTES (64 * MIB)
#define ROOMY_BYTES (512 * MIB)
#define FULL_BYTES (16 * MIB)
#define POOL_MIN_MB 256
#define DEFAULT_PERCENT_OF_FREE 80
#define DEFAULT_MAX_MB (8 * MIB) /* 8 TiB: a file on ext4 ends at 16 */
#define ONLY_DEVICE_ID 1

/* Commits are frequent because deletions count against a quota until the next one. */
#define MOUNT_FLAGS (MS_NOSUID | MS_NODEV | MS_NOATIME)
#define MOUNT_OPTIONS "discard=async,commit=5"

/* Not from PATH: root runs it, and PATH may be that of whoever started us. */
static const char *const mkfs_paths[] = {
    "/usr/sbin/mkfs.btrfs",       "/usr/bin/mkfs.btrfs",       "/sbin/mkfs.btrfs",
    "/usr/local/sbin/mkfs.btrfs", "/usr/local/bin/mkfs.btrfs",
};

static int find_mkfs(const char **out_path, struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(mkfs_paths); i++) {
        if (access(mkfs_paths[i], X_OK) == 0) {
            *out_path = mkfs_paths[i];
            return 0;
        }
    }
    return err_set(err, ERR_UNSUPPORTED, "mkfs.btrfs is missing. Install the package btrfs-progs");
}

int pool_probe(struct err *err)
{
    /* Unlike a look at /proc/filesystems, this loads the module. */
    OWNED_FD context_fd = (int)syscall(SYS_fsopen, "btrfs", FSOPEN_CLOEXEC);
    if (context_fd < 0 && errno == ENODEV)
        return err_set(err, ERR_UNSUPPORTED,
                       "This kernel has no btrfs. Install its btrfs module, or a kernel with one");
    if (context_fd < 0)
        return err_set(err, ERR_UNSUPPORTED,
                       "Mounting btrfs is not allowed here (%s). It takes the host's real root",
                       strerror(errno));

    const char *mkfs_path;
    return loop_device_probe(err) < 0 ? -1 : find_mkfs(&mkfs_path, err);
}

bool pool_exists(int host_fd)
{
    return faccessat(host_fd, POOL_FILE_NAME, F_OK, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

static void exec_mkfs(const char *path, int host_fd, int output_fd)
{
    /* A second copy of the metadata would only land in the same file. */
    const char *argv[] = {"mkfs.btrfs", "--quiet", "--nodiscard", "--metadata", "single",
                          "--label",    "paddock", DRAFT_NAME,    NULL};
    const char *environment[] = {"LC_ALL=C", NULL};
    int fds[] = {open("/dev/null", O_RDONLY | O_CLOEXEC), output_fd, output_fd};

    /* An orphan could go on to write into the next launcher's draft. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (fchdir(host_fd) == 0 && fd_arrange(fds, ARRAY_LENGTH(fds)) == 0)
        execve(path, (char **)argv, (char **)environment);
    perror(path);
}

static int run_mkfs(int host_fd, struct err *err)
{
    const char *path;
    if (find_mkfs(&path, err) < 0)
        return -1;

    OWNED_FD output_fd = memfd_create("mkfs", MFD_CLOEXEC);
    pid_t child = output_fd < 0 ? -1 : fork();
    if (child == 0) {
        exec_mkfs(path, host_fd, output_fd);
        _exit(EXIT_FAILURE);
    }

    int status;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return err_from_errno(err, "run %s", path);
    if (status == 0)
        return 0;

    char output[256] = "";
    ssize_t length = pread(output_fd, output, sizeof(output) - 1, 0);
    while (length > 0 && output[length - 1] == '\n')
        output[--length] = '\0';
    return err_set(err, ERR_INTERNAL, "%s failed: %s", path, length > 0 ? output : "no output");
}

static int choose_size(int host_fd, uint64_t pool_mb, uint64_t *out_mb, struct err *err)
{
    struct statvfs disk;
    if (fstatvfs(host_fd, &disk) < 0)
        return err_from_errno(err, "measure the disk");

    uint64_t free_mb = (uint64_t)disk.f_bavail * disk.f_frsize / MIB;
    if (pool_mb == 0)
        pool_mb = MIN(free_mb * DEFAULT_PERCENT_OF_FREE / 100, DEFAULT_MAX_MB);
    if (pool_mb < POOL_MIN_MB)
        return err_set(err, ERR_LIMIT,
                       "A pool needs at least %d MB, not %" PRIu64 ". Free some disk space, or "
                       "raise pool_mb",
                       POOL_MIN_MB, pool_mb);
    *out_mb = pool_mb;
    return 0;
}

static int set_size(int file_fd, uint64_t size_mb, struct err *err)
{
    errno = EFBIG;
    if (size_mb > INT64_MAX / MIB || ftruncate(file_fd, (off_t)(size_mb * MIB)) < 0)
        return err_from_errno(err, "make the pool's file %" PRIu64 " MB long", size_mb);
    return 0;
}

static int make_draft(int host_fd, uint64_t pool_mb, struct err *err)
{
    if (pool_probe(err) < 0 || choose_size(host_fd, pool_mb, &pool_mb, err) < 0)
        return -1;

    unlinkat(host_fd, DRAFT_NAME, 0);
    OWNED_FD fd = openat(host_fd, DRAFT_NAME, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_from_errno(err, "create " DRAFT_NAME);

    /* On btrfs, copy-on-write below copy-on-write fragments badly. Others refuse the flag. */
    int flags = 0;
    if (ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0)
        ioctl(fd, FS_IOC_SETFLAGS, &(int){flags | FS_NOCOW_FL});

    if (set_size(fd, pool_mb, err) < 0)
        return -1;
    return run_mkfs(host_fd, err);
}

static int mount_device(const struct loop_device *device, const char *target, int *out_fd,
                        struct err *err)
{
    if (mkdir(target, 0700) < 0 && errno != EEXIST)
        return err_from_errno(err, "create %s", target);
    if (mount(device->path, target, "btrfs", MOUNT_FLAGS, MOUNT_OPTIONS) < 0) {
        err_from_errno(err, "mount %s (`dmesg` may say more)", device->path);
        err->errnum = err->errnum == EINVAL ? ESTALE : err->errnum;
        return -1;
    }

    int fd = open(target, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "open %s", target);
    *out_fd = fd;
    return 0;
}

static int open_new(int host_fd, uint64_t pool_mb, const char *target, int *out_fd, struct err *err)
{
    OWNED_LOOP_DEVICE device = {.fd = -1};
    OWNED_FD root_fd = -1;
    if (make_draft(host_fd, pool_mb, err) < 0 ||
        loop_device_open(host_fd, DRAFT_NAME, &device, err) < 0 ||
        mount_device(&device, target, &root_fd, err) < 0 || quota_enable(root_fd, err) < 0)
        return -1;

    if (syncfs(root_fd) < 0 || renameat(host_fd, DRAFT_NAME, host_fd, POOL_FILE_NAME) < 0 ||
        fsync(host_fd) < 0)
        return err_from_errno(err, "save " POOL_FILE_NAME);
    *out_fd = fd_take(&root_fd);
    return 0;
}

/* Goes by the filesystem's size rather than the file's, to finish a growth that was cut short. */
static int grow(int host_fd, const struct loop_device *device, int root_fd, uint64_t pool_mb,
                struct err *err)
{
    struct btrfs_ioctl_dev_info_args info = {.devid = ONLY_DEVICE_ID};
    if (ioctl(root_fd, BTRFS_IOC_DEV_INFO, &info) < 0)
        return err_from_errno(err, "read the pool's size");
    if (pool_mb <= info.total_bytes / MIB)
        return 0;

    OWNED_FD file_fd = openat(host_fd, POOL_FILE_NAME, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (file_fd < 0)
        return err_from_errno(err, "open " POOL_FILE_NAME);
    if (set_size(file_fd, pool_mb, err) < 0 || loop_device_resize(device, err) < 0)
        return -1;

    struct btrfs_ioctl_vol_args resize = {.name = "max"};
    if (fsync(file_fd) < 0 || ioctl(root_fd, BTRFS_IOC_RESIZE, &resize) < 0)
        return err_from_errno(err, "grow the pool to %" PRIu64 " MB", pool_mb);
    return 0;
}

static int open_existing(int host_fd, uint64_t pool_mb, const char *target, int *out_fd,
                         struct err *err)
{
    OWNED_LOOP_DEVICE device = {.fd = -1};
    OWNED_FD root_fd = -1;
    if (loop_device_open(host_fd, POOL_FILE_NAME, &device, err) < 0 ||
        mount_device(&device, target, &root_fd, err) < 0 ||
        grow(host_fd, &device, root_fd, pool_mb, err) < 0)
        return -1;
    *out_fd = fd_take(&root_fd);
    return 0;
}

struct mount_point {
    char path[PATH_MAX];
};

/* The storage folder was opened by its path, so that is far shorter than this can hold. */
static struct mount_point mount_point_of(const struct storage_options *options)
{
    struct mount_point point;
    snprintf(point.path, sizeof(point.path), "%s/" POOL_MOUNT_NAME, options->path);
    return point;
}

/* The mount point stays, since a full disk has no room for another. */
void pool_unmount(const struct storage_options *options)
{
    umount2(mount_point_of(options).path, MNT_DETACH | UMOUNT_NOFOLLOW);
}

static void remove_mount(const struct storage_options *options)
{
    pool_unmount(options);
    rmdir(mount_point_of(options).path);
}

static uint64_t free_bytes(int host_fd)
{
    struct statvfs disk;
    return fstatvfs(host_fd, &disk) < 0 ? FULL_BYTES : (uint64_t)disk.f_bavail * disk.f_frsize;
}

bool pool_tend_reserve(int host_fd)
{
    uint64_t bytes = free_bytes(host_fd);
    if (bytes < FULL_BYTES)
        return unlinkat(host_fd, RESERVE_NAME, 0) == 0;

    struct stat status;
    if (bytes >= ROOMY_BYTES &&
        (fstatat(host_fd, RESERVE_NAME, &status, 0) < 0 || status.st_size < (off_t)RESERVE_BYTES)) {
        OWNED_FD fd = openat(host_fd, RESERVE_NAME, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        fallocate(fd, 0, 0, RESERVE_BYTES);
    }
    return true;
}

uint64_t pool_unwritten_bytes(int qgroups_fd)
{
    struct err ignored;
    OWNED_BUF text = {0};
    if (file_read_at(qgroups_fd, "../allocation/data/bytes_may_use", KIB, &text, &ignored) < 0)
        return 0;
    return strtoull(buf_string(&text), NULL, 10);
}

/* A pool that was mounted without room would only fail again. */
static int check_room(int host_fd, const struct storage_options *options, struct err *err)
{
    if (pool_tend_reserve(host_fd))
        return 0;
    err_set(err, ERR_LIMIT,
            "The disk that holds %s is full. Free some space, and Paddock goes on by itself.",
            options->path);
    err->errnum = ENOSPC;
    return -1;
}

int pool_open(int host_fd, const struct storage_options *options, int *out_fd, struct err *err)
{
    struct mount_point point = mount_point_of(options);
    if (pool_exists(host_fd)) {
        if (check_room(host_fd, options, err) < 0)
            return -1;
        if (open_existing(host_fd, options->pool_mb, point.path, out_fd, err) < 0)
            return err_wrap(err, "open the pool %s/" POOL_FILE_NAME, options->path);
        return 0;
    }

    if (open_new(host_fd, options->pool_mb, point.path, out_fd, err) < 0) {
        remove_mount(options);
        unlinkat(host_fd, DRAFT_NAME, 0);
        return -1;
    }
    return 0;
}

int pool_destroy(int host_fd, const struct storage_options *options, struct err *err)
{
    remove_mount(options);
    unlinkat(host_fd, RESERVE_NAME, 0);
    if (unlinkat(host_fd, POOL_FILE_NAME, 0) < 0 && errno != ENOENT)
        return err_from_errno(err, "remove " POOL_FILE_NAME);
    return 0;
}

int pool_trim(int fs_fd, struct err *err)
{
    /* EOPNOTSUPP: the host's filesystem can't make holes. */
    struct fstrim_range all = {.len = UINT64_MAX};
    if (ioctl(fs_fd, FITRIM, &all) < 0 && errno != EOPNOTSUPP)
        return err_from_errno(err, "trim the pool");
    return 0;
}
