/*
 * Two devices on one file would be two filesystems writing over each other, and running sandboxes
 * keep a device alive after its launcher has gone. Two things rule out a second one:
 *
 * - We look for a device with the file's inode, and use that.
 * - We attach only while holding flock() on the file. A device keeps the very open file that it was
 *   given, and so the lock, until it has let go. That covers a device that can't be found, such as
 *   one that is just detaching.
 */
#include "runtime/storage/loop_device.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/loop.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#define CONTROL_PATH "/dev/loop-control"
#define WAIT_MS 10000
#define RETRY_US 10000
/* Direct I/O needs blocks no smaller than those of the disk below. */
#define BLOCK_BYTES 4096

/* What an attempt returns when it is not 0 or -1. */
#define NOT_YET 1

void loop_device_close(struct loop_device *device)
{
    fd_close(&device->fd);
}

static int open_control(int *out_fd, struct err *err)
{
    int fd = open(CONTROL_PATH, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return err_set(err, ERR_UNSUPPORTED,
                       "This host gives no loop devices (" CONTROL_PATH ": %s). Run `modprobe "
                       "loop`, or in a container allow them",
                       strerror(errno));
    *out_fd = fd;
    return 0;
}

int loop_device_probe(struct err *err)
{
    OWNED_FD fd = -1;
    return open_control(&fd, err);
}

static int read_attribute(uint64_t number, const char *attribute, struct buf *out, struct err *err)
{
    char path[96];
    snprintf(path, sizeof(path), "/sys/block/loop%u/%s", (unsigned)number, attribute);
    if (file_read_at(AT_FDCWD, path, PATH_MAX, out, err) < 0)
        return -1;
    buf_truncate(out, out->length - MIN(out->length, 1)); /* the newline */
    return 0;
}

/* A container's /dev doesn't gain a node when the kernel adds a device. */
static int make_node(uint64_t number, const char *path, struct err *err)
{
    OWNED_BUF numbers = {0};
    if (read_attribute(number, "dev", &numbers, err) < 0)
        return -1;

    char *colon;
    unsigned long major_number = strtoul(buf_string(&numbers), &colon, 10);
    unsigned long minor_number = *colon == ':' ? strtoul(colon + 1, NULL, 10) : 0;
    if (mknod(path, S_IFBLK | 0600, makedev(major_number, minor_number)) < 0 && errno != EEXIST)
        return err_from_errno(err, "create %s", path);
    return 0;
}

/* NOT_YET if the device is detaching. */
static int open_number(uint64_t number, int flags, struct loop_device *device, struct err *err)
{
    snprintf(device->path, sizeof(device->path), "/dev/loop%u", (unsigned)number);
    if (access(device->path, F_OK) < 0 && make_node(number, device->path, err) < 0)
        return -1;

    device->fd = open(device->path, flags | O_CLOEXEC);
    if (device->fd < 0)
        return errno == ENXIO ? NOT_YET : err_from_errno(err, "open %s", device->path);
    return 0;
}

static void move_device(struct loop_device *device, struct loop_device *out_device)
{
    *out_device = *device;
    device->fd = -1;
}

/*
 * Spares other people's devices from being opened. Only the last part of the path means anything,
 * since the rest is as some other mount namespace saw it.
 */
static bool has_file_named(uint64_t number, const char *name)
{
    struct err ignored;
    OWNED_BUF path = {0};
    return read_attribute(number, "loop/backing_file", &path, &ignored) == 0 &&
           strcmp(basename(buf_string(&path)), name) == 0;
}

/* NOT_YET if no device has the file. Once we hold one open, it can't detach. */
static int find_attached(int file_fd, const char *name, struct loop_device *out_device,
                         struct err *err)
{
    struct stat file;
    OWNED_DIR *devices = opendir("/sys/block");
    if (!devices || fstat(file_fd, &file) < 0)
        return err_from_errno(err, "list the block devices in /sys/block");

    for (const struct dirent *entry; (entry = folder_next(devices));) {
        uint64_t number;
        if (strncmp(entry->d_name, "loop", strlen("loop")) != 0 ||
            text_parse_u64(entry->d_name + strlen("loop"), &number) < 0 ||
            !has_file_named(number, name))
            continue;

        struct loop_info64 info;
        OWNED_LOOP_DEVICE device = {.fd = -1};
        if (open_number(number, O_RDONLY, &device, err) == 0 &&
            ioctl(device.fd, LOOP_GET_STATUS64, &info) == 0 && info.lo_device == file.st_dev &&
            info.lo_inode == file.st_ino) {
            move_device(&device, out_device);
            return 0;
        }
    }
    return NOT_YET;
}

/* NOT_YET if someone else took the free device first. */
static int attach(int file_fd, struct loop_device *out_device, struct err *err)
{
    OWNED_FD control_fd = -1;
    if (open_control(&control_fd, err) < 0)
        return -1;
    int number = ioctl(control_fd, LOOP_CTL_GET_FREE);
    if (number < 0)
        return err_from_errno(err, "find a free loop device");

    OWNED_LOOP_DEVICE device = {.fd = -1};
    int result = open_number((uint64_t)number, O_RDWR, &device, err);
    if (result != 0)
        return result;

    /* The kernel drops direct I/O by itself where the file's filesystem has none. */
    struct loop_config config = {.fd = (uint32_t)file_fd,
                                 .block_size = BLOCK_BYTES,
                                 .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    if (ioctl(device.fd, LOOP_CONFIGURE, &config) < 0)
        return errno == EBUSY ? NOT_YET : err_from_errno(err, "attach %s", device.path);
    move_device(&device, out_device);
    return 0;
}

int loop_device_open(int dir_fd, const char *name, struct loop_device *out_device, struct err *err)
{
    OWNED_FD file_fd = openat(dir_fd, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (file_fd < 0)
        return err_from_errno(err, "open %s", name);

    for (int64_t end_ms = clock_monotonic_ms() + WAIT_MS; clock_monotonic_ms() < end_ms;) {
        int result = find_attached(file_fd, name, out_device, err);
        if (result != NOT_YET)
            return result;

        if (flock(file_fd, LOCK_EX | LOCK_NB) == 0)
            result = attach(file_fd, out_device, err);
        else if (errno != EWOULDBLOCK)
            return err_from_errno(err, "lock %s", name);
        if (result != NOT_YET)
            return result;
        usleep(RETRY_US);
    }
    return err_set(err, ERR_UNAVAILABLE,
                   "%s is in use, but not by a loop device that can be opened from here. See: "
                   "losetup --list",
                   name);
}

int loop_device_resize(const struct loop_device *device, struct err *err)
{
    if (ioctl(device->fd, LOOP_SET_CAPACITY, 0) < 0)
        return err_from_errno(err, "resize %s", device->path);
    return 0;
}
