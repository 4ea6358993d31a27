/* A scratch folder for each test, and short ways to fill it. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/storage/tree.h"
#include "tests/unit/unit.h"

struct scratch {
    char path[PATH_MAX];
    int fd;
};

static inline int scratch_set_up(void **state)
{
    struct scratch *scratch = *state = calloc(1, sizeof(*scratch));
    if (!scratch)
        return -1;
    const char *parent = getenv("TMPDIR");
    snprintf(scratch->path, sizeof(scratch->path), "%s/paddock-test-XXXXXX",
             parent ? parent : "/tmp");
    if (!mkdtemp(scratch->path))
        return -1;
    umask(022);
    scratch->fd = open(scratch->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return scratch->fd < 0 ? -1 : 0;
}

static inline int scratch_tear_down(void **state)
{
    struct err err;
    OWNED struct scratch *scratch = *state;
    fd_close(&scratch->fd);
    return tree_remove(AT_FDCWD, scratch->path, &err);
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_set_up, scratch_tear_down)

/* The put_*() functions make the parents that are missing. */

static inline void put_parents(int dir_fd, const char *path)
{
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        OWNED char *parent = strndup(path, (size_t)(slash - path));
        mkdirat(dir_fd, parent, 0755);
    }
}

static inline void put_folder(int dir_fd, const char *path, mode_t mode)
{
    put_parents(dir_fd, path);
    mkdirat(dir_fd, path, 0700);
    assert_int_equal(fchmodat(dir_fd, path, mode, 0), 0);
}

static inline void put_file(int dir_fd, const char *path, mode_t mode, const char *text)
{
    put_parents(dir_fd, path);
    OWNED_FD fd = openat(dir_fd, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    assert_int_equal(fd_write_all(fd, span_of_string(text)), 0);
    assert_int_equal(fchmod(fd, mode), 0);
}

static inline void put_link(int dir_fd, const char *path, const char *target)
{
    put_parents(dir_fd, path);
    assert_int_equal(symlinkat(target, dir_fd, path), 0);
}

/* Of the entry itself, even if it is a link. All zero if there is none. */
static inline struct stat status_of(int dir_fd, const char *path)
{
    struct stat status = {0};
    fstatat(dir_fd, path, &status, AT_SYMLINK_NOFOLLOW);
    return status;
}

static inline bool exists(int dir_fd, const char *path)
{
    return status_of(dir_fd, path).st_mode != 0;
}
