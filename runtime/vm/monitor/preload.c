/*
 * Preloaded into qemu, so that it takes two files by descriptor, which it can only take by path.
 *
 * One is its RAM. qemu before 8.2 opens that for writing even to map it privately, and an image
 * that other sandboxes share must be beyond its reach. The other is /dev/kvm, which its id may not
 * open. Nothing is protected by this library: without it, qemu finds neither.
 *
 * It also maps the image's holes as plain memory. Through the file, each page that the guest
 * touched there would first be made in the page cache, and then copied.
 */
#undef _FORTIFY_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/vm/monitor/qemu.h"

#define HUGE_PAGE_BYTES ((off_t)(2 * MIB))

static int ram_fd = -1;

static int open_instead(const char *path, int flags, mode_t mode)
{
    if (strcmp(path, QEMU_RAM_PATH) == 0)
        return ram_fd = fcntl(QEMU_FD_RAM, F_DUPFD_CLOEXEC, 0);
    if (strcmp(path, "/dev/kvm") == 0)
        return fcntl(QEMU_FD_KVM, F_DUPFD_CLOEXEC, 0);
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

int preload_open(const char *path, int flags, ...) __asm__("open64");
int preload_open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return open_instead(path, flags, mode);
}

/* What a fortified build calls where there is no mode. */
int preload_open_checked(const char *path, int flags) __asm__("__open64_2");
int preload_open_checked(const char *path, int flags)
{
    return open_instead(path, flags, 0);
}

static void *map(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is what the call returns
    return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

/* The start stays the file's, since that is how ram.c finds it. */
static int map_holes(char *ram, off_t length, int protection)
{
    for (off_t at = HUGE_PAGE_BYTES; at < length;) {
        off_t hole = lseek(ram_fd, at, SEEK_HOLE);
        off_t data = hole < 0 ? -1 : lseek(ram_fd, hole, SEEK_DATA);
        if (hole < 0 || (data < 0 && errno != ENXIO))
            return 0;
        at = data < 0 ? length : MIN(data, length);

        off_t start = roundup(hole, HUGE_PAGE_BYTES);
        off_t end = at - at % HUGE_PAGE_BYTES;
        if (start < end && map(ram + start, (size_t)(end - start), protection,
                               MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
            return -1;
    }
    return 0;
}

void *preload_map(void *address, size_t length, int protection, int flags, int fd,
                  off_t offset) __asm__("mmap64");
void *preload_map(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    void *mapped = map(address, length, protection, flags, fd, offset);
    bool is_ram = mapped != MAP_FAILED && fd >= 0 && fd == ram_fd && offset == 0;
    return is_ram && map_holes(mapped, (off_t)length, protection) < 0 ? MAP_FAILED : mapped;
}
