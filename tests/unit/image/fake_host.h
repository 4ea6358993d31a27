/* A small Debian, in the folder "host" of a test's scratch folder. */
#pragma once

#include "runtime/image/host_plan.h"
#include "tests/unit/storage/scratch.h"

#define BOOT_ID_PATH "proc/sys/kernel/random/boot_id"

/* Returns its root. Nothing in its /usr needs a whiteout, which a sandbox could not make. */
static inline int fake_host_make(const struct scratch *scratch)
{
    put_folder(scratch->fd, "host", 0755);
    int fd = openat(scratch->fd, "host", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    put_link(fd, "bin", "usr/bin");
    put_link(fd, "lib", "usr/lib");
    put_file(fd, BOOT_ID_PATH, 0644, "first-boot\n");
    put_file(fd, "usr/bin/bash", 0755, "");
    put_folder(fd, "usr/local/lib/python3.11/dist-packages", 0755);
    put_file(fd, "etc/debian_version", 0644, "12.0\n");
    put_link(fd, "etc/alternatives/cc", "/usr/bin/gcc");
    put_file(fd, "var/lib/dpkg/status", 0644, "Package: bash\n");
    return fd;
}
