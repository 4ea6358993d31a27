#include "tests/fuzz/support/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "tests/fuzz/fuzz.h"

static int temporary_fd = -1;
static char folder_name[32];

void scratch_remove_at(int folder_fd, const char *name)
{
    if (unlinkat(folder_fd, name, 0) == 0)
        return;
    FUZZ_REQUIRE(errno == EISDIR && fchmodat(folder_fd, name, 0700, 0) == 0);
    OWNED_FD fd = openat(folder_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    OWNED_DIR *listing = folder_list(fd);
    FUZZ_REQUIRE(listing);
    for (const struct dirent *entry; (entry = folder_next(listing));)
        scratch_remove_at(fd, entry->d_name);
    FUZZ_REQUIRE(unlinkat(folder_fd, name, AT_REMOVEDIR) == 0);
}

static void remove_folder(void)
{
    scratch_remove_at(temporary_fd, folder_name);
}

void scratch_enter(void)
{
    if (temporary_fd < 0) {
        temporary_fd = open(getenv("TMPDIR") ?: "/tmp", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        FUZZ_REQUIRE(temporary_fd >= 0 && atexit(remove_folder) == 0);
    } else {
        remove_folder();
    }
    snprintf(folder_name, sizeof(folder_name), "paddock-fuzz-XXXXXX");
    FUZZ_REQUIRE(fchdir(temporary_fd) == 0 && mkdtemp(folder_name) && chdir(folder_name) == 0);
}

void scratch_write(const char *path, struct span content)
{
    OWNED_FD fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    FUZZ_REQUIRE(fd >= 0 && fd_write_all(fd, content) == 0);
}

int scratch_fd_of(struct span content)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    FUZZ_REQUIRE(fd >= 0 && fd_write_all(fd, content) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    return fd;
}
