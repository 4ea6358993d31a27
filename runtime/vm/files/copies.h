/* Copying a regular file by its descriptor, with its holes and attributes. */
#pragma once

#include "runtime/vm/extent.h"
#include "runtime/vm/files/places.h"

/* Sets a file's atime and mtime to those of `status`. "" is `fd` itself. */
int times_restore(int fd, const char *text, const struct statx *status);
/* Gives `fd` the size, owner, mode and times of `status`. */
int status_restore(int fd, const struct statx *status);

/* Moves `extent`, which starts as zeroes, on to the next data below `size`. Returns 1, 0 at the
 * end. */
int extent_next(int fd, uint64_t size, struct extent *extent);
int extent_copy(int from_fd, struct extent from, int to_fd, uint64_t to_offset);

/* `to_fd` is a new file. With `empty`, it gets the attributes alone. */
int copy_file(int from_fd, int to_fd, bool empty);
