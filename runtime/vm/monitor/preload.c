/*
 * Preloaded into qemu, so that it takes two files by descriptor, which it can only take by path.
 *
 * One is its RAM. qemu before 8.2 opens that for writing even to map it privately, and an image
 * that other sandboxes share must be beyond its reach. The other is /dev/kvm, which its id may not
 * open. Nothing is protected by this library: without it, qemu finds neither.
 */
#undef _FORTIFY_SOURCE

#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/vm/monitor/qemu.h"

static int open_instead(const char *path, int flags, mode_t mode)
{
    if (strcmp(path, QEMU_RAM_PATH) == 0)
        return fcntl(QEMU_FD_RAM, F_DUPFD_CLOEXEC, 0);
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
