/* Descriptors: ownership, whole reads and writes, small files, and passing them on. */
#pragma once

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/types.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* Closes `*fd` unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);
#define OWNED_FD CLEANUP(fd_close) int

static inline int fd_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* For a number that a program may have been started with: itself, or -1 if it is closed. */
int fd_if_open(int fd);

/* These return -1 with errno set, since only the caller knows what the descriptor is. */

int fd_write_all(int fd, struct span data);
/* Appends all up to the end of input. More than `max_bytes` is EFBIG. */
int fd_read_all(int fd, size_t max_bytes, struct buf *out);
int fd_set_nonblocking(int fd);
/* openat2(), with O_CLOEXEC. `resolve` has RESOLVE_* bits. `mode` is 0 unless it creates a file. */
int fd_open_resolved(int dir_fd, const char *path, int flags, mode_t mode, uint64_t resolve);

/* Once the TCP socket is closed, its peer will see a failure, rather than an end. */
void fd_reset_on_close(int fd);

/*
 * For a child that is about to exec, or to go its own way: makes `fds[i]` descriptor number `i`,
 * open across exec, and closes every other. A negative entry leaves that number closed.
 */
#define FD_ARRANGE_MAX 64
int fd_arrange(const int *fds, size_t count);

/* One packet on a unix socket, with up to FD_PASS_MAX descriptors. */
#define FD_PASS_MAX 8
int fd_send(int socket_fd, struct span data, const int *fds, size_t fd_count);
/*
 * Returns the packet's length, 0 at the end, or -1. Fills all `fd_count` places of `out_fds`, with
 * -1 where none came. A packet or a set of descriptors that doesn't fit is EMSGSIZE, and
 * a descriptor that we have no room for is EMFILE. Either way, the packet is lost.
 */
ssize_t fd_receive(int socket_fd, void *out, size_t size, int *out_fds, size_t fd_count);

/* Small files, by a name that is relative to `dir_fd`. */

int file_read_at(int dir_fd, const char *name, size_t max_bytes, struct buf *out, struct err *err);
/* Writes to a file that exists, in one call, as /proc and cgroups want it. */
int file_printf_at(int dir_fd, const char *name, struct err *err, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* Creates or replaces a file, so that a reader or a crash finds the old or the new one whole. */
int file_replace_at(int dir_fd, const char *name, struct span data, mode_t mode, struct err *err);

/* Folders. */

/* Opens one, and makes it first if it is missing. The last part of `name` may not be a link. */
int folder_make_at(int dir_fd, const char *name, mode_t mode, int *out_fd, struct err *err);
/* `mkdir -p`, then opens it. Parents that are missing get 0755. */
int folder_make_path(const char *path, mode_t mode, int *out_fd, struct err *err);

/* A listing with a position of its own, or NULL with errno set. `dir_fd` stays the caller's. */
DIR *folder_list(int dir_fd);
/* The next entry but for "." and "..", or NULL at the end. */
struct dirent *folder_next(DIR *listing);
void folder_list_close(DIR **listing);
#define OWNED_DIR CLEANUP(folder_list_close) DIR
