#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/namespace/mounts.h"
#include "runtime/vm/guest/guest.h"
#include "runtime/vm/initramfs.h"

#define OPEN_FILES_MAX ((rlim_t)1 << 20)
#define PORT_RETRY_US 2000
#define PORT_TRIES 5000

int boot_reseed(struct span entropy, struct err *err)
{
    struct {
        int bits;
        int size;
        uint8_t bytes[GUEST_ENTROPY_BYTES];
    } pool = {GUEST_ENTROPY_BYTES * 8, GUEST_ENTROPY_BYTES, {0}};
    if (entropy.length < sizeof(pool.bytes))
        return err_set(err, ERR_INTERNAL, "The host gave too little entropy.");
    memcpy(pool.bytes, entropy.data, sizeof(pool.bytes));

    OWNED_FD fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, RNDADDENTROPY, &pool) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
        return err_from_errno(err, "reseed the kernel's generator");
    return 0;
}

static int mount_kernel_filesystems(struct err *err)
{
    static const char *const mounts[][2] = {
        {"devtmpfs", "/dev"}, {"proc", "/proc"}, {"sysfs", "/sys"}, {"cgroup2", "/sys/fs/cgroup"}};
    for (size_t i = 0; i < ARRAY_LENGTH(mounts); i++)
        if (mount_point_make(mounts[i][1], err) < 0 ||
            mount_new(mounts[i][0], mounts[i][1], MS_NOSUID | MS_NOEXEC, NULL, err) < 0)
            return -1;
    return 0;
}

static int load_module(int folder_fd, const char *name, struct err *err)
{
    /* One that is made for another CPU says ENODEV, and its generic twin serves. */
    OWNED_FD fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV))
        return err_from_errno(err, "load the module %s", name);
    unlinkat(folder_fd, name, 0);
    return 0;
}

static int load_modules(struct err *err)
{
    OWNED_FD folder_fd = open("/" INITRAMFS_MODULES, O_DIRECTORY | O_CLOEXEC);
    struct dirent **entries = NULL;
    int count = folder_fd < 0 ? -1 : scandirat(folder_fd, ".", &entries, NULL, alphasort);
    int result = count < 0 ? err_from_errno(err, "list the modules") : 0;
    for (int i = 0; i < count; i++) {
        if (result == 0 && entries[i]->d_name[0] != '.')
            result = load_module(folder_fd, entries[i]->d_name, err);
        free(entries[i]);
    }
    free(entries);
    return result;
}

int boot_machine(struct err *err)
{
    OWNED_BUF seed = {0};
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES_MAX, OPEN_FILES_MAX});
    if (mount_kernel_filesystems(err) < 0 ||
        file_read_at(AT_FDCWD, "/" INITRAMFS_SEED, KIB, &seed, err) < 0 ||
        boot_reseed(buf_span(&seed), err) < 0)
        return -1;
    return load_modules(err);
}

int boot_open_port(unsigned number, int *out_fd, struct err *err)
{
    char path[32];
    snprintf(path, sizeof(path), "/dev/vport0p%u", number);
    OWNED_FD fd = -1;
    /* Until the driver has heard that the host is there, a read would say that it has left. */
    for (int i = 0; i < PORT_TRIES; i++, usleep(PORT_RETRY_US)) {
        if (fd < 0)
            fd = open(path, O_RDWR | O_CLOEXEC);
        struct pollfd port = {.fd = fd, .events = POLLOUT};
        if (poll(&port, 1, 0) == 1 && port.revents == POLLOUT) {
            *out_fd = fd_take(&fd);
            return 0;
        }
    }
    return err_set(err, ERR_UNSUPPORTED, "The kernel found no virtio serial port %s.", path);
}

/* To exit would end it too, but with a panic whose trace buries the reason. */
_Noreturn void boot_give_up(const char *why)
{
    log_line("%s", why);
    tcdrain(STDERR_FILENO);
    reboot(RB_AUTOBOOT);
    _exit(EXIT_FAILURE);
}
