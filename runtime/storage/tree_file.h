/*
 * Copying and comparing single files, for a child of tree_child.h: these change its working folder
 * and its signals. The source may change meanwhile. They return -1 with errno set.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* An open file or folder or, for what can't be opened, a name in an open folder. */
struct tree_file {
    int fd;
    const char *name;
};

/* Fills an empty file with the first `size` bytes of another, and keeps its holes. */
int tree_file_copy_content(int from_fd, int to_fd, off_t size);
/* Owner, extended attributes, mode and times. `status` is the source's. */
int tree_file_copy_attributes(struct tree_file from, struct tree_file to,
                              const struct stat *status);

/* False too if either can't be read. */
bool tree_file_has_same_content(int a_fd, int b_fd, off_t size);

/*
 * Whether the content could change while the ctime stays. A write sets the ctime as it begins, and
 * a shared mapping only when a clean page is first touched.
 */
bool tree_file_may_change_unseen(int fd);
